"""The report that a user can send us. It is built from a list of facts, so that no name, path or serial slips in."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from tmac_py import __version__
from tmac_py.base.manifest import fill_folder
from tmac_py.base.text import printable
from tmac_py.bench.results import Row, share_of_bytes
from tmac_py.bench.served_results import Served
from tmac_py.devices.base import Device
from tmac_py.formats.model_file import ModelFile
from tmac_py.validation.report import Report
from tmac_py.values.cpu import format_cpus

VERSION = 1
REPORT_FILES = ("report.txt", "report.json")
_OF_THE_DEVICE = ("model", "soc", "android_release", "system", "arch", "page_bytes", "total_memory")
_OF_THE_TUNING = ("complete", "cpus", "granted_cpus", "results")
_OF_THE_VALIDATION = ("passed", "cores", "tokens_per_second", "prompt_tokens_per_second")


@dataclass(slots=True)
class FieldReport:
    device: Device
    model: ModelFile
    tuning: dict[str, Any] | None = None
    validation: Report | None = None
    rows: list[Row] = field(default_factory=list)
    served: Served | None = None
    fault: str | None = None
    """Its kind."""

    @property
    def is_emulated(self) -> bool:
        return self.device.description.is_emulated or bool(self.tuning and self.tuning["emulated"])

    def as_json(self) -> dict[str, Any]:
        described, checked = self.device.description, self.validation
        cpu = {"clusters": list(map(asdict, described.cpu.clusters)), "features": sorted(described.cpu.features)}
        return {
            "version": VERSION,
            "tmac": __version__,
            "emulated": self.is_emulated,
            "fault": self.fault,
            "device": {name: getattr(described, name) for name in _OF_THE_DEVICE} | {"isa": described.isa.name} | cpu,
            "model": {
                "architecture": self.model.container.get("general.architecture"),
                "bytes_per_token": self.model.streamed_bytes(),
                "matrices": dict(Counter(spec.name for spec in self.model.matrices.values())),
            },
            "tuning": self.tuning and {name: self.tuning[name] for name in _OF_THE_TUNING},
            "validation": checked
            and {name: getattr(checked, name) for name in _OF_THE_VALIDATION}
            | {"vitals": checked.vitals and asdict(checked.vitals), "warnings": len(checked.warnings)},
            "bench": list(map(asdict, self.rows)),
            "served": self.served and asdict(self.served),
        }

    def _head(self) -> list[str]:
        described = self.device.description
        release = described.android_release and f"Android {described.android_release}"
        memory = described.total_memory and f"{described.total_memory / 2**30:.1f} GiB"
        facts = [described.model, described.soc, release, memory, f"{described.isa.name} kernels"]
        lines = [f"tmac {__version__} on {', '.join(str(fact) for fact in facts if fact)}"]
        for cluster in described.cpu.clusters:
            clock = f", {cluster.max_khz / 1e6:.2f} GHz" if cluster.max_khz else ""
            lines.append(f"  cores {format_cpus(cluster.cpus)}: {cluster.name} ({cluster.core_id}{clock})")
        architecture, size = self.model.container.get("general.architecture"), self.model.streamed_bytes() / 2**20
        lines.append(f"Model: {architecture}, {len(self.model.matrices)} matrices, {size:.0f} MiB read for each token")
        return [*lines, "Emulated: no figure below is a measure of speed." if self.is_emulated else "Measured."]

    def __str__(self) -> str:
        lines = self._head()
        if self.tuning:
            chosen, granted = (format_cpus(self.tuning[key]) or "none" for key in ("cpus", "granted_cpus"))
            lines.append(
                f"Tuning: cores {chosen} of {granted}" + ", with searches left" * (not self.tuning["complete"])
            )
        if (checked := self.validation) and checked.passed:
            rates = (
                f"prompt {checked.prompt_tokens_per_second} tokens/s, generation {checked.tokens_per_second} tokens/s"
            )
            lines.append("; ".join(filter(None, ["Validation: passed", checked.cores, rates, str(checked.vitals)])))
        if self.fault:
            lines.append(f"FAILED: {self.fault}")
        if self.rows:
            lines += [
                "",
                share_of_bytes(self.model),
                tabulate([row.columns() for row in self.rows], "keys", disable_numparse=True),
                str(self.rows[-1].vitals),
            ]
        if self.served:
            lines += ["", "Through the server:", str(self.served)]
        return printable("\n".join(lines).rstrip())

    def save(self, folder: Path) -> None:
        texts = str(self), json.dumps(self.as_json(), indent=2)
        fill_folder(folder, {name: f"{text}\n".encode() for name, text in zip(REPORT_FILES, texts, strict=True)})
