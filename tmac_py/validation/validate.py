"""The checks of `tmac validate`, in order. The first that fails ends the run."""

import posixpath
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tmac_py import cache
from tmac_py.checkpoints.hub import checkpoint_folder
from tmac_py.devices.cpu import format_cpus
from tmac_py.devices.diagnosis import diagnose
from tmac_py.devices.process import Outcome
from tmac_py.devices.select import check_device_name, open_device
from tmac_py.errors import Fault, InputError, TmacError, kind_of_cause
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.model_file import why_t_mac_would_misread
from tmac_py.intn.tuned import core_sections, tuned_kernels
from tmac_py.llama.build import build_llama
from tmac_py.llama.evidence import confirm_kernels, is_own_build
from tmac_py.llama.generate import LlamaCli, Request, generate
from tmac_py.llama.placement import is_tuned_for, place
from tmac_py.llama.prompt import check_prompt, render_prompt
from tmac_py.packing.options import PackOptions
from tmac_py.packing.resolve import packed_model
from tmac_py.validation.compare import compare
from tmac_py.validation.program import libraries_of
from tmac_py.validation.report import CHECKS, Check, Report
from tmac_py.validation.settings import Settings

_RUNTIME_BYTES = 64 << 20


class _Validation:
    """Each check is the method of its name, and returns its evidence."""

    def __init__(self, settings: Settings, report: Report) -> None:
        self.settings, self.report = settings, report

    def _keep(self, command: str, outcome: Outcome) -> None:
        ending = outcome.stop.value if outcome.stop else f"status {outcome.status}"
        self.report.log += f"$ {command}\n--- stderr\n{outcome.log}\n--- stdout\n{outcome.text}\n--- {ending}\n"

    def device(self) -> str:
        self.target = open_device(self.settings.device)
        self.described = self.target.description
        self.report.device, self.report.emulated = self.target.name, self.described.is_emulated
        clusters = " + ".join(f"{len(cluster.cpus)} {cluster.name}" for cluster in self.described.cpu.clusters)
        return f"{self.described.model}: {clusters}; {self.described.isa.name} kernels"

    def model(self) -> str:
        settings = self.settings
        self.kcfg = kcfg = Kcfg.chosen(settings.kcfg)
        packing = PackOptions(bits=settings.bits, group_size=settings.group_size)
        packed = packed_model(settings.model, kcfg, packing, settings.llama_src)
        self.tuned = tuned_kernels(kcfg, self.described.isa)
        if kcfg and core_sections(kcfg) and not is_tuned_for(kcfg, self.described):
            cause = (
                f"The kcfg {kcfg.origin} is for another device: it was tuned for cores {', '.join(core_sections(kcfg))}"
            )
            cause += (
                f", and {self.target.name} has {', '.join(self.described.cpu.core_types)} ({self.described.isa.name})"
            )
            raise Fault("kcfg", cause, f"Run `tmac tune --device {self.target.name}`")
        self.is_own = settings.llama_cli is None or is_own_build(settings.llama_cli)
        if not self.is_own and (reason := why_t_mac_would_misread(packed.container.metadata, packed.layouts)):
            cause = f"Missing kernel: only tmac's own build runs {packed.path}, because {reason}"
            raise Fault("missing-kernel", cause, "Leave out --llama-cli")
        if not self.is_own and kcfg:
            kcfg.check_tiling(packed.layouts.values())
        self.request = Request(
            model=packed,
            prompt=settings.prompt if settings.raw else render_prompt(packed.container, settings.prompt),
            tokens=settings.tokens,
            kcfg=kcfg or (None if self.is_own else Kcfg.of_layouts(packed.layouts.values())),
            placement=place(self.described, kcfg, settings.threads),
            timeout=settings.timeout,
            extra_arguments=settings.llama_args,
        )
        return f"{len(packed.layouts)} INT_N tensors, whole" + (
            f", and as {kcfg.origin} describes them" if kcfg else ""
        )

    def program(self) -> str:
        if self.settings.llama_cli is None:
            self.files = [build_llama(self.described.isa, self.tuned, self.settings.llama_src) / "llama-cli"]
            return f"tmac's static {self.described.isa.name} build, with {len(self.tuned)} tuned kernels"
        program = self.settings.llama_cli.absolute()
        self.files = [program, *libraries_of(program, self.target, self.settings.lib_dirs)]
        return f"{program} fits the device, with {len(self.files) - 1} libraries of its own"

    def memory(self) -> str:
        needed, available = self.request.memory_bytes + _RUNTIME_BYTES, self.target.describe().available_memory
        if available is not None and needed > available:
            cause = (
                f"The model needs {needed >> 20} MiB of memory, and {self.target.name} has {available >> 20} available"
            )
            raise Fault("low-memory", cause, "Close other apps, or use a smaller model")
        return f"needs {needed >> 20} MiB of {'an unknown amount' if available is None else available >> 20}"

    def push(self) -> str:
        self.cli_path, *libraries, self.model_path = self.target.push([*self.files, self.request.model.path])
        folders = ":".join(dict.fromkeys(map(posixpath.dirname, libraries)))
        self.environment = {"LD_LIBRARY_PATH": folders} if folders else {}
        return f"{len(self.files) + 1} files in place"

    def run(self) -> str:
        cli, probe = LlamaCli.probe(self.target, self.cli_path, self.environment, self.settings.timeout)
        if not cli.has_started(probe):
            self._keep(f"{self.cli_path} --help", probe)
            raise diagnose(probe, "llama-cli")
        self.generation = result = generate(self.target, cli, self.model_path, self.request)
        self._keep(result.command, result.outcome)
        self.report.text = result.checked_text()
        self.report.tokens_per_second, self.report.prompt_tokens_per_second = result.generation_rate, result.prompt_rate
        placement = self.request.placement
        return "exit status 0" + (
            f", {placement.threads} threads on cores {format_cpus(placement.cpus)}" if placement.cpus else ""
        )

    def kernels(self) -> str:
        return confirm_kernels(self.generation.outcome.log, len(self.request.model.layouts))

    def output(self) -> str:
        request = self.request
        return compare(
            request.model, request.prompt, self.generation.checked_text(), request.tokens, self.settings.llama_src
        )


def _check_usage(settings: Settings) -> None:
    """Mistakes in the arguments are the caller's, and no finding about the device."""
    check_device_name(settings.device)
    check_prompt(settings.prompt)
    if not Path(settings.model).exists():
        checkpoint_folder(settings.model)
    if settings.llama_cli and not settings.llama_cli.is_file():
        raise InputError(f"{settings.llama_cli} is not a file", "Give the path of a llama-cli on this machine")


def _report_folder(wanted: Path | None) -> Path:
    folder = wanted or cache.root() / "reports"
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder", "Give a folder for the reports")
    folder.mkdir(parents=True, exist_ok=True)
    return wanted or Path(tempfile.mkdtemp(prefix=f"{datetime.now():%Y%m%d-%H%M%S}-", dir=folder))


def validate(settings: Settings) -> Report:
    _check_usage(settings)
    report = Report(model=settings.model, device=settings.device, folder=_report_folder(settings.output))
    validation = _Validation(settings, report)
    for name in CHECKS:
        started = time.monotonic()
        try:
            detail = getattr(validation, name)()
        except TmacError as error:
            seconds = time.monotonic() - started
            kind = error.kind if isinstance(error, Fault) else kind_of_cause(error.cause, name)
            report.checks.append(Check(name=name, seconds=seconds, kind=kind, cause=error.cause, fix=error.fix))
            break
        report.checks.append(Check(name=name, seconds=time.monotonic() - started, detail=detail))
    report.save()
    return report
