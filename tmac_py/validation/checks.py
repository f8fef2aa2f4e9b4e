"""What the checks of every runner share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from tmac_py.devices.memory import memory_warning
from tmac_py.devices.process import Outcome
from tmac_py.devices.select import open_device
from tmac_py.diagnosis.findings import Finding
from tmac_py.formats.model_file import RUNTIME_BYTES
from tmac_py.validation.report import Report
from tmac_py.validation.settings import Settings


class Checks(ABC):
    """Each check is the method of its name. It returns its evidence, or raises its fault."""

    def __init__(self, settings: Settings, report: Report) -> None:
        self.settings, self.report = settings, report

    def keep(self, command: str, outcome: Outcome) -> None:
        self.report.log += f"$ {command}\n--- stderr\n{outcome.log}\n--- stdout\n{outcome.text}\n{outcome.ending}\n"

    def judge(self, findings: Iterable[Finding]) -> None:
        """Of the doctor's."""
        for found in findings:
            if found.is_fatal or found.kind == "prompt-template":
                raise found.as_fault()
            self.report.warnings.append(str(found.as_fault()))

    def device(self) -> str:
        self.target = open_device(self.settings.device)
        self.described = self.target.description
        self.report.device, self.report.emulated = self.target.name, self.described.is_emulated
        clusters = " + ".join(f"{len(cluster.cpus)} {cluster.name}" for cluster in self.described.cpu.clusters)
        return f"{self.described.model}: {clusters}; {self.described.isa.name} kernels"

    @abstractmethod
    def model_bytes(self) -> int: ...

    def memory(self) -> str:
        needed, total = self.model_bytes() + RUNTIME_BYTES, self.described.total_memory
        if warning := memory_warning(self.target, needed):
            self.report.warnings.append(warning)
        return f"needs {needed >> 20} MiB of {'an unknown amount' if total is None else total >> 20}"
