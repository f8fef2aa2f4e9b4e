"""Validates a user's own Genie or ExecuTorch runner: the doctor's checks, the run, and then the doctor's rules.

Nothing here can compute these models, so degenerate text is caught, and plausible but wrong text is not.
"""

import copy
import json
import posixpath
import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tmac_py.base.errors import Fault, InputError
from tmac_py.devices.base import Command
from tmac_py.diagnosis import genie
from tmac_py.diagnosis.backend import is_backend
from tmac_py.diagnosis.command import CommandLine
from tmac_py.diagnosis.elf import libraries_of
from tmac_py.diagnosis.executable import check_htp_libraries
from tmac_py.diagnosis.executorch import check_pte
from tmac_py.diagnosis.genie_config import BINARIES, EXTENSIONS, TOKENIZER, Config, dig
from tmac_py.diagnosis.logs import diagnose, log_of
from tmac_py.diagnosis.model_families import family_of_vocabulary, markers_in
from tmac_py.diagnosis.pte import read_pte
from tmac_py.diagnosis.target import Target
from tmac_py.validation.checks import Checks
from tmac_py.validation.report import NOT_CHECKED

_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "tokenizer.bin")
_SEQUENCE_TOKENS = 128
_LOG_LINE = re.compile(
    r"^(?:[DIWEF] (?:\d\d:|tokenizers:)|\[(?:INFO|WARN\w*|ERROR|DEBUG)\]|PyTorchObserver).*\n?", re.MULTILINE
)


class _Vendor(Checks):
    data: list[Path]
    backends: list[str]

    @property
    def runner(self) -> Path:
        assert self.settings.program
        return self.settings.program.absolute()

    @property
    def folders(self) -> list[Path]:
        """Where the libraries may lie that the runner opens by name."""
        return list(
            dict.fromkeys([*self.settings.lib_dirs, self.runner.parent, Path(self.settings.model).absolute().parent])
        )

    def device(self) -> str:
        detail = super().device().rpartition(";")[0]
        self.chip = Target.of_device(self.target, self.settings.soc)
        return f"{detail}; {self.chip.soc or 'an unknown chip'}"

    def source(self) -> str:
        return f"{NOT_CHECKED} against a checkpoint, which tmac cannot do for this runner"

    def program(self) -> str:
        linked = libraries_of(self.runner, self.chip, self.folders)
        opened = [file.absolute() for folder in self.folders[::-1] for file in sorted(folder.glob("libQnn*.so"))]
        self.libraries = list({file.name: file for file in opened + linked}.values())
        return f"{self.runner} fits the device, with {len(self.libraries)} libraries of its own"

    def model_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.data)

    def push(self) -> str:
        files = [self.runner, *self.libraries, *self.data]
        self.paths = dict(zip(files, self.target.push(files), strict=True))
        return f"{len(files)} files in place"

    def launch(self, arguments: Sequence[str]) -> None:
        folders = list(dict.fromkeys(posixpath.dirname(self.paths[file]) for file in [self.runner, *self.libraries]))
        environment = {"LD_LIBRARY_PATH": ":".join(folders), "ADSP_LIBRARY_PATH": ";".join(folders)}
        command = [self.paths[self.runner], *arguments]
        self.outcome = outcome = self.target.run(Command(command, self.settings.timeout, environment))
        self.keep(shlex.join(command), outcome)
        # They may end with status 0 after an error. The model's own text is left out, and judged later.
        own_words = replace(outcome, stdout=self.without_text(outcome.text).encode())
        if outcome.status != 0 or any(x.is_fatal and x.kind != "gibberish" for x in log_of(own_words, True).findings()):
            raise diagnose(own_words, self.runner.name)

    @abstractmethod
    def without_text(self, stdout: str) -> str: ...

    def kernels(self) -> str:
        expected, names = self.settings.expect_backend, ", ".join(self.backends)
        if expected and not any(is_backend(expected, name) for name in self.backends):
            raise Fault("fallback", f"The model is made for {names}, and not for {expected}", "Export it for that")
        return f"the model is made for {names}"

    def output(self) -> str:
        if not (self.report.text or "").strip():
            raise Fault("no-output", f"{self.runner.name} ended with status 0 and wrote no text", "Read the log")
        with_text = replace(self.outcome, stdout=self.outcome.stdout + f"\n{self.report.text}".encode())
        self.judge(found for found in log_of(with_text, True).findings() if found.kind == "gibberish")
        return "the text is not degenerate; there is no reference to compare it with"


class Genie(_Vendor):
    def model(self) -> str:
        self.dialog = dialog = Config.read(Path(self.settings.model))
        if not dialog.is_dialog:
            raise InputError(f"{dialog.path} is the HTP config", "Give the dialog config, which names it")
        self.prompt, family = self.settings.prompt, family_of_vocabulary(dialog.setting("context.n-vocab"))
        if family and not (self.settings.raw or markers_in(self.prompt)):
            self.prompt = family.template.replace("{}", self.prompt)
        htps = list(map(Config.read, dialog.files(EXTENSIONS)))
        self.judge(found for htp in htps for found in genie.check_htp(htp, self.chip))
        self.judge(genie.check_dialog(dialog, htps[0] if htps else None, self.chip, self.folders))
        self.judge(genie.check_prompt(dialog, CommandLine([f"--prompt={self.prompt}"]), dialog.path))
        self.data = [file for key in (BINARIES, TOKENIZER, EXTENSIONS) for file in dialog.files(key)]
        self.backends = [str(dialog.setting("engine.backend.type"))]
        return f"{len(dialog.files(BINARIES))} context binaries, in order"

    def _config_for_device(self) -> bytes:
        content = copy.deepcopy(self.dialog.content)
        for key in (BINARIES, TOKENIZER, EXTENSIONS):
            (parent, _, name), paths = key.rpartition("."), [self.paths[file] for file in self.dialog.files(key)]
            if paths:
                dig(content, f"dialog.{parent}")[name] = paths if key == BINARIES else paths[0]
        return json.dumps(content).encode()

    def without_text(self, stdout: str) -> str:
        return re.sub(r"\[PROMPT\]:.*?(\[END\]|\Z)", "", stdout, flags=re.DOTALL)

    def run(self) -> str:
        with self.target.holding(
            {"dialog.json": self._config_for_device(), "prompt.txt": self.prompt.encode()}
        ) as paths:
            self.launch(["-c", paths["dialog.json"], "--prompt_file", paths["prompt.txt"], *self.settings.arguments])
        self.report.text = self.outcome.text.partition("[BEGIN]:")[2].partition("[END]")[0].strip()
        rate = re.search(r"Token Generation Rate *: *([\d.]+)", self.outcome.text)
        self.report.tokens_per_second = float(rate[1]) if rate else None
        return "exit status 0, and no error in the log"


class ExecuTorch(_Vendor):
    def _chosen_options(self, constants: Mapping[str, int], has_prefill: bool) -> dict[str, str]:
        """What the file itself tells. The user's own arguments override them."""
        options = {"eval_mode": str(int(has_prefill))}
        options["seq_len"] = str(
            min(_SEQUENCE_TOKENS + self.settings.tokens, constants.get("get_max_seq_len", 1 << 20))
        )
        if family := family_of_vocabulary(constants.get("get_vocab_size")):
            options["decoder_model_version"] = family.decoders[0]
        return {
            name: value for name, value in options.items() if CommandLine(self.settings.arguments).option(name) is None
        }

    def model(self) -> str:
        path = Path(self.settings.model)
        program = read_pte(path)
        tokenizer = next((path.with_name(name) for name in _TOKENIZERS if path.with_name(name).is_file()), None)
        if tokenizer is None:
            raise Fault("model", f"No tokenizer lies beside {path}", f"Put one of {', '.join(_TOKENIZERS)} there")
        chosen = self._chosen_options(program.constants, "prefill_forward" in program.methods)
        self.options = [*(f"--{name}={value}" for name, value in chosen.items()), *self.settings.arguments]
        self.judge(check_pte(path, program, CommandLine([self.runner.name, *self.options]), None))
        self.data, self.backends = [path, tokenizer], sorted(program.delegates) or ["portable CPU kernels"]
        return f"{len(program.methods)} methods, to be run with {shlex.join(self.options)}"

    def program(self) -> str:
        if "QnnBackend" in self.backends:
            self.judge(check_htp_libraries(self.runner, self.folders, self.chip.soc.htp if self.chip.soc else None))
        return super().program()

    def without_text(self, stdout: str) -> str:
        return "".join(_LOG_LINE.findall(stdout))

    def run(self) -> str:
        model, tokenizer = (self.paths[file] for file in self.data)
        with self.target.holding({"outputs.txt": b"", "speed.txt": b""}) as paths, TemporaryDirectory() as scratch:
            files = {"model_path": model, "tokenizer_path": tokenizer, "output_path": paths["outputs.txt"]}
            files |= {"performance_output_path": paths["speed.txt"], "prompt": self.settings.prompt}
            self.launch([*(f"--{name}={value}" for name, value in files.items()), *self.options])
            self.target.pull(paths["outputs.txt"], Path(scratch, "text"))
            written = Path(scratch, "text").read_text(errors="replace") or _LOG_LINE.sub("", self.outcome.text)
        self.report.text = written.rpartition(self.settings.prompt)[2].strip()
        rate = re.search(r"Generated \d+ tokens:.*Rate:\s*([\d.]+)", self.outcome.log + self.outcome.text)
        self.report.tokens_per_second = float(rate[1]) if rate else None
        return "exit status 0, and no error in the log"
