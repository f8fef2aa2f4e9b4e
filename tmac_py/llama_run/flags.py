"""llama.cpp's usual flags, as `run`, `chat`, `serve` and `deploy` take them."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.formats.container import is_gguf, read_container
from tmac_py.formats.gguf_kind import generates_text
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_run.prompt import chat_template, check_prompt
from tmac_py.llama_run.server_access import KEY_FILE_FLAG, Access

Word = str | Path
"""A word of a command line. A Path is a file of this machine that has to reach the device."""

USUAL_CONTEXT = 4096  # a model's whole context can take gigabytes
SERVER_ENVIRONMENT = {"TMAC_FIT_SLOTS": "1"}  # for kernels/overlay/server_defaults.cpp
TEMPLATE_FILE = "chat-template.jinja"
_READ_A_FILE = frozenset(
    {"-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj", "--lora", "--control-vector", "--grammar-file"}
    | {"-f", "--file", "-sysf", "--system-prompt-file", "-jf", "--json-schema-file", "--chat-template-file"}
    | {"--image"}
)
_LENGTHEN_THE_CONTEXT = ("--rope", "--yarn", "--override-kv")
_WITH_SYSTEM_PROMPT = (
    "{%- if tmac_system_prompt is defined and messages[0]['role'] != 'system' -%}"
    "{%- set messages = [{'role': 'system', 'content': tmac_system_prompt}] + messages -%}{%- endif %}"
)


def _check_adapter(path: Path) -> None:
    fix = "Give the folder that PEFT saved, or an adapter's GGUF with no comma in its name"
    if not path.is_file() or "," in path.name or not is_gguf(path):
        raise InputError(f"{path} is no LoRA adapter that llama.cpp can take", fix)
    if (kind := read_container(path).get("general.type", "model")) != "adapter":
        raise InputError(f"{path} is no LoRA adapter: its metadata calls it a {kind}", fix)


@dataclass(frozen=True, slots=True, kw_only=True)
class Flags:
    """None leaves a choice to the program."""

    context: int | None = None
    threads: int | None = None
    temperature: float | None = None
    seed: int | None = None
    speculates: bool = True
    system_prompt: str | None = None
    adapters: Sequence[Path] = ()
    origins: Sequence[str] = ()
    api_key_files: Sequence[Path] = ()
    passed_on: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.system_prompt:
            check_prompt(self.system_prompt)
        for adapter in self.adapters:
            _check_adapter(adapter)

    def context_for(self, model: ModelFile) -> int:
        """At most the model's own context, unless the user scales RoPE: past it, the text would be wrong."""
        own = model.setting("context_length", USUAL_CONTEXT)
        if self.context is None:
            return min(own, USUAL_CONTEXT)
        if self.context > own and not any(word.startswith(_LENGTHEN_THE_CONTEXT) for word in self.passed_on):
            warnings.warn(f"The model knows only {own} positions, so that is the context.", stacklevel=1)
            return own
        return self.context or own

    @property
    def access(self) -> Access:
        passed = [Path(word) for flag, word in pairwise(self.passed_on) if flag == KEY_FILE_FLAG]
        return Access.of(self.origins, [*self.api_key_files, *passed])

    @property
    def passed_words(self) -> list[Word]:
        """The flags after `--`, without a file of API keys, which `access` reads."""
        pairs = [pair for pair in pairwise(["", *self.passed_on]) if KEY_FILE_FLAG not in pair]
        return [Path(word) if flag in _READ_A_FILE and Path(word).is_file() else word for flag, word in pairs]

    def settings(self, model: ModelFile) -> list[str]:
        """The flags that name no file."""
        words = ["-c", str(self.context_for(model))]
        for flag, value in (("-t", self.threads), ("--temp", self.temperature), ("--seed", self.seed)):
            words += [] if value is None else [flag, str(value)]
        words += [] if self.speculates else ["--spec-type", "none"]
        return [*words, "--fit", "off", "--offline"]  # fitting is for GPUs

    def _common(self, model: ModelFile) -> list[Word]:
        words: list[Word] = ["-m", model.path, *self.settings(model)]
        return words + [word for adapter in self.adapters for word in ("--lora", adapter)]

    def for_chat(self, model: ModelFile) -> list[Word]:
        """One conversation stays in its slot, and needs no prompt cache."""
        system = ["-sys", self.system_prompt] if self.system_prompt else []
        return [*self._common(model), "--cache-ram", "0", "--no-escape", *system, *self.passed_words]

    def for_server(self, model: ModelFile, scratch: Path) -> list[Word]:
        """llama-server has no system prompt, so its template gives one to each request that brings none."""
        words = [*self._common(model), "--host", "127.0.0.1", *self.access.words(scratch)]
        if not generates_text(model.container) and "--embeddings" not in self.passed_on:
            words.append("--embeddings")
        if self.system_prompt:
            (template := scratch / TEMPLATE_FILE).write_text(_WITH_SYSTEM_PROMPT + chat_template(model.container))
            variables = json.dumps({"tmac_system_prompt": self.system_prompt})
            words += ["--chat-template-file", template, "--chat-template-kwargs", variables]
        return words
