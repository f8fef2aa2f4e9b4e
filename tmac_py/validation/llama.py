"""The checks for llama-cli, tmac's own or the user's."""

import posixpath
from dataclasses import replace
from pathlib import Path

from tmac_py.devices.cpu import format_cpus
from tmac_py.diagnosis.backend import check_backend
from tmac_py.diagnosis.elf import libraries_of
from tmac_py.diagnosis.logs import diagnose, log_of
from tmac_py.diagnosis.target import Target
from tmac_py.errors import Fault
from tmac_py.intn.container import is_gguf, read_container
from tmac_py.intn.kcfg import Kcfg
from tmac_py.intn.model_file import ModelFile, check_extents, int_n_bits, why_t_mac_would_misread
from tmac_py.intn.tuned import core_sections, tuned_kernels
from tmac_py.llama.build import build_llama
from tmac_py.llama.evidence import confirm_kernels, is_own_build
from tmac_py.llama.generate import LlamaCli, Request, generate
from tmac_py.llama.placement import is_tuned_for, place
from tmac_py.llama.prompt import render_prompt
from tmac_py.packing.options import PackOptions
from tmac_py.packing.resolve import packed_model
from tmac_py.validation.checks import Checks
from tmac_py.validation.compare import compare


class Llama(Checks):
    def _stock_model(self) -> ModelFile | None:
        """A GGUF without INT_N tensors, which is welcome only where another backend is expected."""
        path = Path(self.settings.model)
        if self.settings.expect_backend in (None, "tmac") or not (path.is_file() and is_gguf(path)):
            return None
        model = ModelFile(read_container(path), {})
        check_extents(model, None)
        return None if any(int_n_bits(model.container, info) for info in model.container.tensors) else model

    def model(self) -> str:
        settings = self.settings
        self.kcfg = kcfg = Kcfg.chosen(settings.kcfg)
        packing = PackOptions(bits=settings.bits, group_size=settings.group_size)
        packed = self._stock_model() or packed_model(settings.model, kcfg, packing, settings.llama_src)
        self.tuned = tuned_kernels(kcfg, self.described.isa)
        if kcfg and core_sections(kcfg) and not is_tuned_for(kcfg, self.described):
            cause = (
                f"The kcfg {kcfg.origin} is for another device: it was tuned for cores {', '.join(core_sections(kcfg))}"
            )
            cause += (
                f", and {self.target.name} has {', '.join(self.described.cpu.core_types)} ({self.described.isa.name})"
            )
            raise Fault("kcfg", cause, f"Run `tmac tune --device {self.target.name}`")
        self.is_own = settings.program is None or is_own_build(settings.program)
        if not self.is_own and (reason := why_t_mac_would_misread(packed.container.metadata, packed.layouts)):
            cause = f"Missing kernel: only tmac's own build runs {packed.path}, because {reason}"
            raise Fault("missing-kernel", cause, "Leave out --llama-cli")
        if not self.is_own and kcfg:
            kcfg.check_tiling(packed.layouts.values())
        needs_kcfg = bool(packed.layouts) and not self.is_own
        self.request = Request(
            model=packed,
            prompt=settings.prompt if settings.raw else render_prompt(packed.container, settings.prompt),
            tokens=settings.tokens,
            kcfg=kcfg or (Kcfg.of_layouts(packed.layouts.values()) if needs_kcfg else None),
            placement=place(self.described, kcfg, settings.threads),
            timeout=settings.timeout,
            extra_arguments=settings.arguments,
        )
        return f"{len(packed.layouts)} INT_N tensors, whole" + (
            f", and as {kcfg.origin} describes them" if kcfg else ""
        )

    def program(self) -> str:
        if self.settings.program is None:
            self.files = [build_llama(self.described.isa, self.tuned, self.settings.llama_src) / "llama-cli"]
            return f"tmac's static {self.described.isa.name} build, with {len(self.tuned)} tuned kernels"
        program = self.settings.program.absolute()
        self.files = [program, *libraries_of(program, Target.of_device(self.target), self.settings.lib_dirs)]
        return f"{program} fits the device, with {len(self.files) - 1} libraries of its own"

    def model_bytes(self) -> int:
        return self.request.memory_bytes

    def push(self) -> str:
        self.cli_path, *libraries, self.model_path = self.target.push([*self.files, self.request.model.path])
        folders = ":".join(dict.fromkeys(map(posixpath.dirname, libraries)))
        self.environment = {"LD_LIBRARY_PATH": folders} if folders else {}
        return f"{len(self.files) + 1} files in place"

    def run(self) -> str:
        cli, probe = LlamaCli.probe(self.target, self.cli_path, self.environment, self.settings.timeout)
        if not cli.has_started(probe):
            self.keep(f"{self.cli_path} --help", probe)
            raise diagnose(probe, "llama-cli")
        if self.settings.expect_backend and cli.is_chat_client:  # which lists its buffers only when asked
            self.request = replace(self.request, extra_arguments=["-v", *self.request.extra_arguments])
        self.generation = result = generate(self.target, cli, self.model_path, self.request)
        self.keep(result.command, result.outcome)
        self.report.text = result.checked_text()
        self.report.tokens_per_second, self.report.prompt_tokens_per_second = result.generation_rate, result.prompt_rate
        placement = self.request.placement
        return "exit status 0" + (
            f", {placement.threads} threads on cores {format_cpus(placement.cpus)}" if placement.cpus else ""
        )

    def kernels(self) -> str:
        if expected := self.settings.expect_backend:
            for found in check_backend(log_of(self.generation.outcome, with_stdout=False), expected):
                raise found.as_fault()
        if not self.request.model.layouts:
            return f"{self.settings.expect_backend} ran the model"
        return confirm_kernels(self.generation.outcome.log, len(self.request.model.layouts))

    def output(self) -> str:
        request = self.request
        return compare(
            request.model, request.prompt, self.generation.checked_text(), request.tokens, self.settings.llama_src
        )
