"""One shell script that describes any Linux or Android device, and the reader of its output."""

import re

from tmac_py.devices.base import Description
from tmac_py.formats.cpuinfo import SYSFS, parse_cpu

# Every read is optional: vendors forbid different ones.
SCRIPT = f"""exec 2>/dev/null
echo @cpuinfo; cat /proc/cpuinfo
echo; echo @memory; cat /proc/meminfo
echo @machine; uname -m
echo @translated; ls /proc/sys/fs/binfmt_misc/qemu-aarch64
echo @page; getconf PAGE_SIZE
echo @board; cat /proc/device-tree/model
echo; echo @properties
for p in ro.product.model ro.product.cpu.abilist ro.product.cpu.abi ro.kernel.qemu ro.soc.model \\
ro.build.version.release ro.serialno; do echo "$p=$(getprop $p)"; done
echo @sysfs
for c in {SYSFS}/cpu[0-9]*; do for f in $c/cpu_capacity $c/cpufreq/cpuinfo_max_freq $c/cache/index[23]/size; do
v=; [ -r $f ] && read v < $f; echo "$f=$v"; done; done"""


def _pairs(text: str) -> dict[str, str]:
    return {key: value.strip() for key, _, value in (line.partition("=") for line in text.splitlines())}


def parse_description(output: str) -> Description:
    parts = re.split(r"^@(\w+)\n", output + "\n", flags=re.MULTILINE)
    sections = {name: text.strip("\0\n ") for name, text in zip(parts[1::2], parts[2::2], strict=True)}
    properties, sysfs = _pairs(sections.get("properties", "")), _pairs(sections.get("sysfs", ""))
    cpu, machine = parse_cpu(sections.get("cpuinfo", ""), sysfs), sections.get("machine", "")
    abis = (properties.get("ro.product.cpu.abilist") or properties.get("ro.product.cpu.abi") or "").split(",")
    if abis[0]:
        arch = {"arm64-v8a": "aarch64"}.get(abis[0], abis[0])
    else:
        arch = "aarch64" if "asimd" in cpu.features and machine == "x86_64" else machine
    is_translated = arch == "aarch64" and (machine == "x86_64" or bool(sections.get("translated")))
    memory = {key: int(kb) << 10 for key, kb in re.findall(r"(\w+):\s*(\d+) kB", sections.get("memory", ""))}
    release = properties.get("ro.build.version.release", "").partition(".")[0]
    caches = [int(size[1]) << 10 for value in sysfs.values() if (size := re.fullmatch(r"(\d+)K", value))]
    return Description(
        model=properties.get("ro.product.model") or sections.get("board") or cpu.clusters[0].name,
        arch=arch,
        cpu=cpu,
        is_android=bool(abis[0]),
        is_emulated=properties.get("ro.kernel.qemu") == "1" or is_translated,
        page_bytes=int(page) if (page := sections.get("page", "")).isdecimal() else 4096,
        available_memory=memory.get("MemAvailable"),
        total_memory=memory.get("MemTotal"),
        soc=properties.get("ro.soc.model", ""),
        android_release=int(release) if release.isdecimal() else None,
        cache_bytes=max(caches, default=0),
        serial=properties.get("ro.serialno", ""),
    )
