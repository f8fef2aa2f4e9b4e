"""A stand-in phone or board: its own root, with mksh, toybox, a given CPU description and qemu for ARM programs."""

import os
import platform
import secrets
import shlex
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support import compile_c, require, unavailable

# Composed, not captured: two Cortex-A55 and two Cortex-A76.
BIG_LITTLE = "".join(
    f"processor\t: {cpu}\nFeatures\t: fp asimd fphp asimdhp cpuid asimddp\nCPU implementer\t: 0x41\n"
    f"CPU architecture: 8\nCPU variant\t: {variant}\nCPU part\t: {part}\nCPU revision\t: 0\n\n"
    for cpu, (part, variant) in enumerate([("0xd05", "0x2")] * 2 + [("0xd0b", "0x4")] * 2)
)
LITTLE, BIG = "41-d05-2", "41-d0b-4"
PROPERTIES = {"ro.product.model": "Test Phone", "ro.product.cpu.abilist": "arm64-v8a,armeabi-v7a"}
_SERVICES = {
    "input": '[ "$*" = "keyevent KEYCODE_WAKEUP" ] && : > /woken',
    "dumpsys": 'cat "/dumpsys/$1"',
}

# Static aarch64 executables only. The host's own programs are position-independent, so on an ARM host it is the same.
_ELF = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 12
_SETUP = rf"""set -e
cd "$1"
for name in usr etc dev proc; do mkdir -p $name; mount --rbind /$name $name; done
for name in bin lib lib64; do
    if [ -L /$name ]; then cp -P /$name .; elif [ -d /$name ]; then mkdir $name; mount --rbind /$name $name; fi
done
mount --bind cpuinfo proc/cpuinfo
mount --bind meminfo proc/meminfo
mount -t tmpfs -o size=$2 none data
mkdir -p data/local/tmp data/home
mount -t binfmt_misc none proc/sys/fs/binfmt_misc
printf %s ':qemu-aarch64:M::{_ELF}:{_MASK}:'"$3"':F' > proc/sys/fs/binfmt_misc/register
exec /usr/sbin/chroot . sh -c 'echo ready; exec cat'
"""


class Machine:
    def __init__(self, root, cpuinfo=BIG_LITTLE, sysfs=None, properties=PROPERTIES, qemu_cpu="cortex-a76", disk="2g"):
        require("qemu-aarch64", "mksh", "toybox", "unshare", "nsenter")
        self.root, self.daemons, tools = root, set(), root / "system/bin"
        for name in ("system/bin", "data", "virtual-cores"):
            (root / name).mkdir(parents=True)
        (root / "cpuinfo").write_text(cpuinfo)
        self.set_memory(available=4 << 30)
        for path, value in (sysfs or {}).items():
            self.write(path, f"{value}\n")
        for name in subprocess.run(["toybox"], capture_output=True, text=True).stdout.split():
            if name != "sh":
                (tools / name).symlink_to(shutil.which("toybox"))
        (tools / "sh").symlink_to(shutil.which("mksh"))
        if properties:
            self.serial = f"SERIAL{secrets.token_hex(4)}"
            values = {"ro.serialno": self.serial} | properties
            cases = "".join(f"{key}) echo {shlex.quote(value)};; " for key, value in values.items())
            for name, script in (_SERVICES | {"getprop": f'case "$1" in {cases}*) echo;; esac'}).items():
                self.write(f"/system/bin/{name}", f"#!/system/bin/sh\n{script}\n").chmod(0o755)
            self.write("/system/bin/linker64", "")
        source = Path(__file__).with_name("virtual_cores.c")
        compile_c(source, root / "virtual-cores/cores.so", f"{platform.machine()}-linux-gnu", "-shared")

        setup = ["unshare", "-Urm", "sh", "-c", _SETUP, "sh", root, disk, shutil.which("qemu-aarch64")]
        self._holder = subprocess.Popen(setup, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if (said := self._holder.stdout.readline()) != b"ready\n":
            self._holder.communicate()
            unavailable(f"a stand-in device needs user namespaces with binfmt_misc (Linux 6.7): {said.decode()}")
        self.daemons.add(self._holder.pid)
        variables = {
            "PATH": "/system/bin",
            "HOME": "/data/home",
            "QEMU_CPU": qemu_cpu,
            "QEMU_LD_PREFIX": "/emulated",  # a file there hides the machine's own from ARM programs
            "LD_PRELOAD": "/virtual-cores/cores.so",
            "VIRTUAL_CORES": cpuinfo.count("CPU part"),
        }
        enter = [shutil.which("nsenter"), "-t", str(self._holder.pid), "-U", "-m", "-r", "-w", "--preserve-credentials"]
        self.shell = [*enter, "/usr/bin/env", "-i", *(f"{k}={v}" for k, v in variables.items()), "/system/bin/sh", "-c"]

    def write(self, path, text):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def set_memory(self, available, total=8 << 30):
        self.write("meminfo", f"MemTotal:        {total >> 10} kB\nMemAvailable:    {available >> 10} kB\n")

    def path(self, inside):
        """How this process reaches a file of the machine."""
        return Path(f"/proc/{self._holder.pid}/root") / inside.lstrip("/")

    def processes(self):
        """Command lines by process id, without the `daemons`."""
        namespace, found = Path(f"/proc/{self._holder.pid}/ns/mnt").readlink(), {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if int(process.name) not in self.daemons and (process / "ns/mnt").readlink() == namespace:
                    found[int(process.name)] = (process / "cmdline").read_bytes().decode(errors="replace").split("\0")
        return found

    def close(self):
        for process in self.processes():
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        self._holder.communicate()
