"""An adb daemon on loopback, for the real adb client: the wire protocol, both shell protocols, sync and forwards."""

import os
import pty
import queue
import signal
import socket
import struct
import subprocess
import threading
import time
from contextlib import suppress

_HEADER = struct.Struct("<4s5I")
_STDIN, _STDOUT, _STDERR, _EXIT, _CLOSE_STDIN = range(5)


def _in_background(function, *arguments):
    def quietly():
        with suppress(OSError, EOFError):  # the link went
            function(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


class _Stream:
    def __init__(self, link, own_id, peer_id):
        self._link, self._ids = link, (own_id, peer_id)
        self._incoming, self._buffer = queue.Queue(), b""
        self._acknowledged, self._writing = threading.Semaphore(0), threading.Lock()
        self.is_closed, self.process, self._opened = False, None, time.time()

    def receive(self, command, data):
        if command == b"OKAY":
            self._acknowledged.release()
        elif command == b"WRTE":
            self._incoming.put(data)
            self._link.send(b"OKAY", *self._ids)
        elif not self.is_closed:
            self.is_closed = True
            self._incoming.put(None)
            self._acknowledged.release()
            if self.process:
                self.process.send_signal(signal.SIGHUP)  # like adbd: the shell alone, and none of its children

    def read_some(self):
        if (data := self._incoming.get()) is None:
            raise EOFError
        return data

    def read(self, size):
        while len(self._buffer) < size:
            self._buffer += self.read_some()
        data, self._buffer = self._buffer[:size], self._buffer[size:]
        return data

    def write(self, data):
        with self._writing:
            for start in range(0, len(data), self._link.max_payload):
                while self._link.daemon.stalls(self._opened) and not self.is_closed:
                    time.sleep(0.05)
                if self.is_closed:
                    raise EOFError
                self._link.send(b"WRTE", *self._ids, data[start : start + self._link.max_payload])
                self._acknowledged.acquire()

    def close(self):
        self._link.send(b"CLSE", *self._ids)


class _Link:
    def __init__(self, daemon, connection):
        self.daemon, self._connection = daemon, connection
        self._sending, self._streams = threading.Lock(), {}
        self.max_payload = 4096 if daemon.is_old else 1 << 18

    def send(self, command, first, second, data=b""):
        magic = int.from_bytes(command, "little") ^ 0xFFFFFFFF
        with self._sending:
            self._connection.sendall(_HEADER.pack(command, first, second, len(data), sum(data), magic) + data)

    def serve(self):
        try:
            with self._connection, self._connection.makefile("rb") as source:
                while len(header := source.read(_HEADER.size)) == _HEADER.size:
                    command, first, second, size, _, _ = _HEADER.unpack(header)
                    self._handle(command, first, second, source.read(size))
        finally:
            for stream in self._streams.values():
                stream.receive(b"CLSE", b"")

    def _handle(self, command, first, second, data):
        if command in (b"CNXN", b"AUTH") and not self.daemon.is_authorized:
            if command == b"CNXN" or first == 2:  # refuse each signature; the offered key is never answered
                self.send(b"AUTH", 1, 0, os.urandom(20))
        elif command == b"CNXN":
            features = b"" if self.daemon.is_old else b"features=shell_v2,cmd"
            self.send(b"CNXN", 0x01000000, self.max_payload, b"device::ro.product.model=Test_Phone;" + features)
        elif command == b"OPEN":
            own_id = len(self._streams) + 1
            stream = self._streams[own_id] = _Stream(self, own_id, first)
            self.send(b"OKAY", own_id, first)
            _in_background(self.daemon.serve, stream, data.rstrip(b"\0"))
        elif second in self._streams:
            self._streams[second].receive(command, data)


class Adbd:
    """An old one has no shell v2: it runs commands on a terminal, and never reports their status."""

    def __init__(self, machine, *, is_old=False, is_authorized=True):
        self.machine, self.is_old, self.is_authorized = machine, is_old, is_authorized
        self.received, self.truncate_over, self.screen_timeout = [], None, None
        self._listener, self._connections = socket.create_server(("127.0.0.1", 0)), []
        self.serial = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_plugged = True
        _in_background(self._accept)

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            if not self.is_plugged:
                connection.close()
                continue
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._connections.append(connection)
            _in_background(_Link(self, connection).serve)

    def stalls(self, opened):
        """Without a key for `screen_timeout` seconds the phone sleeps, and the streams that were open stand still."""
        if not self.screen_timeout:
            return False
        key = self.machine.root / "woken"
        is_asleep = time.time() > max(key.stat().st_mtime if key.exists() else 0, opened) + self.screen_timeout
        if is_asleep:
            self.machine.write("/dumpsys/power", "  mWakefulness=Asleep\n")
        return is_asleep

    def unplug(self):
        self.is_plugged = False
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.unplug()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def serve(self, stream, service):
        kind, _, command = service.partition(b":")
        if kind == b"sync":
            self._sync(stream)
        elif kind.startswith(b"shell,v2"):
            self._shell_v2(stream, command)
        elif kind == b"shell":
            self._shell(stream, command)
        elif kind == b"tcp":
            self._forward(stream, int(command))
        stream.close()

    def _forward(self, stream, port):
        def pump():
            with suppress(EOFError):
                while True:
                    connection.sendall(stream.read_some())
            connection.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
            _in_background(pump)
            while data := connection.recv(1 << 16):
                stream.write(data)

    def _start(self, stream, command, **pipes):
        stream.process = subprocess.Popen([*self.machine.shell, command], start_new_session=True, **pipes)
        return stream.process

    def _shell_v2(self, stream, command):
        def pump(pipe, channel):
            with pipe:
                while data := os.read(pipe.fileno(), 1 << 16):
                    stream.write(struct.pack("<BI", channel, len(data)) + data)

        def feed():
            with process.stdin:
                while (header := struct.unpack("<BI", stream.read(5)))[0] != _CLOSE_STDIN:
                    data = stream.read(header[1])
                    if header[0] == _STDIN:
                        os.write(process.stdin.fileno(), data)

        process = self._start(stream, command, **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE))
        _in_background(feed)
        for thread in [_in_background(pump, process.stdout, _STDOUT), _in_background(pump, process.stderr, _STDERR)]:
            thread.join()
        status = process.wait()
        stream.write(struct.pack("<BIB", _EXIT, 1, 128 - status if status < 0 else status))

    def _shell(self, stream, command):
        master, terminal = pty.openpty()
        process = self._start(stream, command, stdin=terminal, stdout=terminal, stderr=terminal)
        os.close(terminal)
        for _ in range(2):  # Linux may report a terminal's end before its last bytes, which the next read then gives
            with suppress(OSError, EOFError):
                while data := os.read(master, 4096):
                    stream.write(data)
        os.close(master)
        process.wait()

    def _sync(self, stream):
        while True:
            request, size = struct.unpack("<4sI", stream.read(8))
            name = os.fsdecode(stream.read(size))
            if request == b"STAT":
                path = self.machine.path(name)
                facts = (path.stat().st_mode, path.stat().st_size, 0) if path.exists() else (0, 0, 0)
                stream.write(struct.pack("<4s3I", b"STAT", *facts))
            elif request == b"SEND":
                self._receive_file(stream, name.rpartition(",")[0])
            elif request == b"RECV":
                content = self.machine.path(name).read_bytes()
                for piece in (content[start : start + 65536] for start in range(0, len(content), 65536)):
                    stream.write(struct.pack("<4sI", b"DATA", len(piece)) + piece)
                stream.write(struct.pack("<4sI", b"DONE", 0))
            else:
                return

    def _receive_file(self, stream, name):
        content = bytearray()
        while (header := struct.unpack("<4sI", stream.read(8)))[0] == b"DATA":
            content += stream.read(header[1])
        self.received.append(len(content))
        try:
            self.machine.path(name).write_bytes(content[: self.truncate_over])
            stream.write(struct.pack("<4sI", b"OKAY", 0))
        except OSError as error:
            self.machine.path(name).unlink(missing_ok=True)
            message = f"write failed: {error.strerror}".encode()
            stream.write(struct.pack("<4sI", b"FAIL", len(message)) + message)
