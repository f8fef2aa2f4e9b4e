"""llama.cpp's usual flags, as `run`, `chat`, `serve` and `deploy` take them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama.prompt import chat_template, check_prompt

Word = str | Path
"""Of a command line. A Path is a file of this machine that has to reach the device."""

USUAL_CONTEXT = 4096  # a model's whole context can take gigabytes
TEMPLATE_FILE = "chat-template.jinja"
_READ_A_FILE = frozenset(
    {"-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj", "--lora", "--control-vector", "--grammar-file"}
    | {"-f", "--file", "-sysf", "--system-prompt-file", "-jf", "--json-schema-file", "--chat-template-file"}
    | {"--api-key-file", "--image"}
)
_WITH_SYSTEM_PROMPT = (
    "{%- if tmac_system_prompt is defined and messages[0]['role'] != 'system' -%}"
    "{%- set messages = [{'role': 'system', 'content': tmac_system_prompt}] + messages -%}{%- endif %}"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Flags:
    """None leaves a choice to the program."""

    context: int | None = None
    threads: int | None = None
    temperature: float | None = None
    seed: int | None = None
    system_prompt: str | None = None
    adapters: Sequence[Path] = ()
    passed_on: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.system_prompt:
            check_prompt(self.system_prompt)
        for adapter in self.adapters:
            if not adapter.is_file() or "," in adapter.name:
                fix = "Give a GGUF from llama.cpp's convert_lora_to_gguf.py, with no comma in its name"
                raise InputError(f"{adapter} is no file that llama.cpp can take as a LoRA adapter", fix)

    def context_for(self, model: ModelFile) -> int:
        own = model.setting("context_length", USUAL_CONTEXT)
        return min(own, USUAL_CONTEXT) if self.context is None else self.context or own

    @property
    def passed_words(self) -> list[Word]:
        pairs = pairwise(["", *self.passed_on])
        return [Path(word) if flag in _READ_A_FILE and Path(word).is_file() else word for flag, word in pairs]

    def _common(self, model: ModelFile) -> list[Word]:
        words: list[Word] = ["-m", model.path, "-c", str(self.context_for(model))]
        for flag, value in (("-t", self.threads), ("--temp", self.temperature), ("--seed", self.seed)):
            words += [] if value is None else [flag, str(value)]
        # Its prompt cache would take up to 8 GiB, and fitting loads the model twice.
        words += ["--cache-ram", "0", "--fit", "off", "--offline"]
        return words + [word for adapter in self.adapters for word in ("--lora", adapter)]

    def for_chat(self, model: ModelFile) -> list[Word]:
        system = ["-sys", self.system_prompt] if self.system_prompt else []
        return [*self._common(model), "--no-escape", *system, *self.passed_words]

    def for_server(self, model: ModelFile, scratch: Path) -> list[Word]:
        """llama-server has no system prompt, so its template gives one to each request that brings none."""
        words = [*self._common(model), "--host", "127.0.0.1"]
        if self.system_prompt:
            (template := scratch / TEMPLATE_FILE).write_text(_WITH_SYSTEM_PROMPT + chat_template(model.container))
            variables = json.dumps({"tmac_system_prompt": self.system_prompt})
            words += ["--chat-template-file", template, "--chat-template-kwargs", variables]
        return words
