"""Starts Python programs as forks of a process that has imported torch and transformers, which takes five seconds.

The suite starts some hundreds of them: tmac's commands that read checkpoints, and llama.cpp's converter.
"""

import gc
import json
import os
import runpy
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

ADDRESS = "TMAC_TEST_FORK_SERVER"
_IMPORTED = ("torch", "transformers.modeling_utils", "transformers.models.auto.tokenization_auto")


@contextmanager
def serving():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen()
        command = [sys.executable, "-P", __file__, str(listener.fileno())]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]) as server:
            listener.close()  # so that the server's death is an error, and no endless wait
            yield address
            server.terminate()


def run(program, *arguments, env=None, cwd=None):
    """`program` is a script, or the name of a module on the PYTHONPATH of `env`."""
    request = [list(map(str, [program, *arguments])), env or dict(os.environ), str(cwd or Path.cwd())]
    with (
        socket.socket(socket.AF_UNIX) as server,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        server.connect(os.environ[ADDRESS])
        socket.send_fds(server, [b"."], [stdout.fileno(), stderr.fileno()])
        server.sendall(json.dumps(request).encode() + b"\n")
        status = int(server.makefile().read())
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(request[0], status, stdout.read(), stderr.read())


def fork_the_converter():
    from tmac_py.convert import converter

    converter._run_script = run


def _become(client):
    _, outputs, *_ = socket.recv_fds(client, 1, 2)
    sys.argv, environment, folder = json.loads(client.makefile().readline())
    for number, file in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(file, number)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if sys.argv[0].endswith(".py"):
        sys.dont_write_bytecode = True
        runpy.run_path(sys.argv[0], run_name="__main__")
    else:
        sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
        fork_the_converter()
        runpy.run_module(sys.argv[0], run_name="__main__")


def _serve(listener):
    for name in _IMPORTED:
        import_module(name)
    assert "gguf" not in sys.modules  # the converter needs its own
    gc.freeze()  # or each program would copy all these pages as it ends
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:  # it closes if the tests are killed
        client, _ = listener.accept()
        if waiter := os.fork():
            client.close()
            os.waitpid(waiter, 0)
        elif os.fork():  # orphaned, the one that waits for the program leaves the server free for the next
            os._exit(0)
        elif program := os.fork():
            client.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(program, 0)[1]))
            os._exit(0)
        else:
            return _become(client)
    return None


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
