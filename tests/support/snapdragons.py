"""Stand-ins for four Snapdragons, each with the parking of its own kernel. The descriptions are composed."""

from dataclasses import dataclass

_V8_2 = "fp asimd fphp asimdhp cpuid asimdrdm asimddp"
_V9 = f"{_V8_2} asimdfhm i8mm"


@dataclass(frozen=True)
class Chip:
    cores: list
    """The id of each core."""
    features: str
    big: str
    parking: dict
    """The settings of virtual_cores.c."""

    def options(self, **parking):
        """For `Machine`."""
        cpuinfo = "".join(
            f"processor\t: {cpu}\nFeatures\t: {self.features}\nCPU implementer\t: 0x{implementer}\n"
            f"CPU architecture: 8\nCPU variant\t: 0x{variant}\nCPU part\t: 0x{part}\n\n"
            for cpu, (implementer, part, variant) in enumerate(core.split("-") for core in self.cores)
        )
        settings = {f"/virtual-cores/{name}": f"{value:x}" for name, value in (self.parking | parking).items()}
        # qemu's "max" would authenticate pointers in software, which is slow.
        cpu = "max,pauth=off,sve=off" if "i8mm" in self.features else "cortex-a76"
        return {"cpuinfo": cpuinfo, "sysfs": settings, "qemu_cpu": cpu}


CHIPS = {
    "865": Chip(["51-805-d"] * 4 + ["41-d0d-1"] * 4, _V8_2, "4-7", {"idle": 0x80}),
    "8-gen-1": Chip(["41-d46-0"] * 4 + ["41-d47-2"] * 3 + ["41-d48-2"], _V9, "4-7", {"idle": 0xC0, "narrows": 1}),
    "8-gen-2": Chip(["41-d46-1"] * 3 + ["41-d4d-1"] * 2 + ["41-d47-2"] * 2 + ["41-d4e-1"], _V9, "3-7", {"idle": 0x80}),
    "8-gen-3": Chip(["41-d80-0"] * 2 + ["41-d81-0"] * 5 + ["41-d82-0"], _V9, "2-7", {"idle": 0xE0, "lone": 1}),
}
