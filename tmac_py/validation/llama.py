"""The checks for llama-cli, tmac's own or the user's."""

import posixpath
from dataclasses import replace

from tmac_py.base.errors import Fault, KcfgError
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.convert.options import PackOptions
from tmac_py.devices.local import Host
from tmac_py.diagnosis.backend import check_backend
from tmac_py.diagnosis.elf import libraries_of
from tmac_py.diagnosis.int_n import check_kcfg
from tmac_py.diagnosis.logs import diagnose, log_of
from tmac_py.diagnosis.repetition import find_repeat
from tmac_py.diagnosis.target import Target
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.formats.model_file import ModelFile, model_in, why_t_mac_would_misread
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.core_placement import Placement, is_tuned_for, place, preferred
from tmac_py.llama_run.kernel_choice import preferred_matrices
from tmac_py.llama_run.llama_cli import LlamaCli, run_cli
from tmac_py.llama_run.prompt import render_prompt
from tmac_py.llama_run.request import Request
from tmac_py.llama_run.run_record import confirm_kernels, is_own_build, reported_cores, run_warnings
from tmac_py.model.argument import CheckpointFiles, GgufFile, Model
from tmac_py.packing.rounding import with_usual_rounding
from tmac_py.packing.runnable import check_answers, loadable_model
from tmac_py.validation.checks import Checks
from tmac_py.validation.compare import compare
from tmac_py.validation.report import NOT_CHECKED, Report
from tmac_py.validation.settings import Settings
from tmac_py.values.cpu import format_cpus
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import Tuning
from tmac_py.witness.from_conversion import witness_for
from tmac_py.witness.record import Witness
from tmac_py.witness.replay import replay
from tmac_py.witness.stock_gguf import check_stock_file
from tmac_py.witness.verdict import judge

_ABOUT_THE_TEXT = ("gibberish", "hang")  # a verbose log repeats the prompt and the text, which `output` judges


class Llama(Checks):
    def __init__(self, settings: Settings, report: Report, model: Model, source: CheckpointFiles | None) -> None:
        super().__init__(settings, report)
        self.given, self.given_source = model, source

    def _other_backends_model(self, kcfg: Kcfg | None) -> ModelFile | None:
        """Where another backend is expected, a GGUF without INT_N tensors is welcome whatever its types."""
        if self.settings.expect_backend in (None, "tmac") or not isinstance(self.given, GgufFile):
            return None
        model = model_in(self.given.container, kcfg)
        return None if model.layouts else model

    def _check_tuning(self, tuning: Tuning) -> None:
        if tuning.cores and not is_tuned_for(tuning, self.described):
            tuned, present = (core.core_id for core in tuning.cores), self.described.cpu.core_types
            raise KcfgError(
                f"The kcfg {tuning.origin} is for another device: it was tuned for cores {', '.join(tuned)}, and "
                f"{self.target.name} has {', '.join(present)} ({self.described.isa.name})",
                f"Run `tmac tune --device {self.target.name}`",
            )

    def _placement(self, tuning: Tuning) -> Placement:
        """tmac's programs are left to choose, as they will when they ship."""
        preferred(self.described.cpu, tuning)  # which refuses a malformed choice
        if self.is_own:
            return Placement(threads=self.settings.threads)
        return place(self.target, tuning, self.settings.threads)

    def model(self) -> str:
        settings = self.settings
        kcfg = Kcfg.chosen(settings.kcfg)
        packing = PackOptions(bits=settings.bits, group_size=settings.group_size, rounding=settings.rounding)
        self.is_own = settings.program is None or is_own_build(settings.program)
        if self.is_own:  # T-MAC's llama-cli has kernels only for INT_N
            packing = with_usual_rounding(self.given, kcfg, packing)
        for_others = self._other_backends_model(kcfg)
        self.needs_kernels = for_others is None
        packed, tuning = (
            for_others or loadable_model(self.given, kcfg, packing, settings.llama_src),
            tuning_of(kcfg),
        )
        self.kernel_set = kernels_for(self.described.isa, map(KernelFormat.of, packed.specs), tuning)
        self._check_tuning(tuning)
        self.uses_kernels = self.needs_kernels and bool(preferred_matrices(packed, self.described, tuning))
        if not self.is_own and (reason := why_t_mac_would_misread(packed.container.metadata, packed.layouts)):
            cause = f"Missing kernel: only tmac's own build runs {packed.path}, because {reason}"
            raise Fault("missing-kernel", cause, "Leave out --llama-cli")
        self.report.warnings += check_answers(packed, self.given, packing, settings.llama_src)
        if kcfg and not kcfg.has_tilings:
            kcfg = None
        if not self.is_own and kcfg:
            kcfg.check_tiling(packed.layouts.values())
            self.judge(check_kcfg(kcfg))
        needs_kcfg = bool(packed.layouts) and not self.is_own
        self.request = Request(
            model=packed,
            prompt=settings.prompt if settings.raw else render_prompt(packed.container, settings.prompt),
            tokens=settings.tokens,
            tuning=tuning,
            tilings=kcfg or (Kcfg.of_layouts(packed.layouts.values()) if needs_kcfg else None),
            placement=self._placement(tuning),
            timeout=settings.timeout,
            extra_arguments=settings.arguments,
        )
        if not packed.layouts:
            return f"a stock GGUF, whole, with {len(packed.matrices)} matrices that the kernels can take"
        return f"{len(packed.layouts)} INT_N tensors, whole" + (
            f", and as {kcfg.origin} describes them" if kcfg else ""
        )

    def program(self) -> str:
        if self.settings.program is None:
            self.files = [build_program("llama-cli", self.kernel_set, self.settings.llama_src)]
            return f"tmac's static {self.described.isa.name} build, with {len(self.kernel_set.others)} tuned kernels"
        program = self.settings.program.absolute()
        self.files = [program, *libraries_of(program, Target.of_device(self.target), self.settings.lib_dirs)]
        return f"{program} fits the device, with {len(self.files) - 1} libraries of its own"

    def model_bytes(self) -> int:
        return self.request.model.memory_bytes(self.request.context)

    def push(self) -> str:
        self.cli_path, *libraries = self.target.push(self.files)
        self.model_path, *_ = parts = self.target.push(self.request.model.files)
        folders = ":".join(dict.fromkeys(map(posixpath.dirname, libraries)))
        self.environment = {"LD_LIBRARY_PATH": folders} if folders else {}
        return f"{len(self.files) + len(parts)} files in place"

    def run(self) -> str:
        cli, probe = LlamaCli.probe(self.target, self.cli_path, self.environment, self.settings.timeout)
        if not cli.has_started(probe):
            self.keep(f"{self.cli_path} --help", probe)
            raise diagnose(probe, "llama-cli")
        if self.settings.expect_backend and cli.is_chat_client:  # which lists its buffers only when asked
            self.request = replace(self.request, extra_arguments=["-v", *self.request.extra_arguments])
        self.generation = result = run_cli(self.target, cli, self.model_path, self.request)
        self.keep(result.command, result.outcome)
        self.report.text = result.checked_text("llama-cli")
        self.report.warnings += run_warnings(result.outcome)
        self.judge(
            x
            for x in log_of(result.outcome, with_stdout=False).findings("llama-cli", has_ended_well=True)
            if x.kind not in _ABOUT_THE_TEXT
        )
        self.report.tokens_per_second, self.report.prompt_tokens_per_second = result.generation_rate, result.prompt_rate
        self.report.vitals, placement = self.target.vitals(), self.request.placement
        given = f"{placement.threads} threads on cores {format_cpus(placement.cpus)}" if placement.cpus else None
        self.report.cores = reported_cores(result.outcome) or given
        return ", ".join(filter(None, ["exit status 0", self.report.cores]))

    def kernels(self) -> str:
        if expected := self.settings.expect_backend:
            for found in check_backend(log_of(self.generation.outcome, with_stdout=False), expected):
                raise found.as_fault()
        if not self.needs_kernels:
            return f"{self.settings.expect_backend} ran the model"
        return confirm_kernels(self.generation.outcome, self.request.model, self.uses_kernels).words

    def output(self) -> str:
        request, text = self.request, self.generation.checked_text("llama-cli")
        if find_repeat(text.encode(), set()) is not None:
            self.report.warnings.append(
                f"The text is degenerate: {text[:60]!r}. A small model at 2 bits can loop like this. In any other it "
                "means wrong weights, even if the reference, which reads the same file, agrees"
            )
        return compare(request.model, request.prompt, text, request.tokens, self.settings.llama_src)

    def source(self) -> str:
        model, stated = self.request.model, self.given_source
        checkout = self.settings.llama_src
        witness = witness_for(model, stated.checkpoint, checkout) if stated else Witness.stored_in(model.container)
        if witness is None and not model.layouts and self.uses_kernels and not self.settings.program:
            return check_stock_file(self.target, model, checkout)
        if witness is None:
            advice = "; pass --source CHECKPOINT" if model.layouts else ""
            return f"{NOT_CHECKED}: the file has no witness, so a fault of its conversion would pass{advice}"
        # For the user's own program only the file is in question, and this spares a build for the device.
        device = Host() if self.settings.program else self.target
        answers = replay(device, model, witness, checkout)
        self.report.log += f"$ {answers.run.command}\n{answers.run.outcome.log}\n{answers.run.outcome.ending}\n"
        verdict = judge(model, witness, answers)
        self.report.warnings += verdict.warnings
        return f"{verdict.words}, on {device.name}"
