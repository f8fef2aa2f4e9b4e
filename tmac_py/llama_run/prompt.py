"""Renders a model's chat template here, so that every llama-cli is given the very same text."""

import json
import re
from datetime import datetime
from functools import partial
from typing import NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tmac_py.base.errors import InputError
from tmac_py.formats.container import Container

_ROLES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}  # transformers' names, and GGUF's


def _token_text(model: Container, role: str) -> str:
    index, tokens = model.get(f"tokenizer.ggml.{role}_token_id"), model.get("tokenizer.ggml.tokens", [])
    return tokens[index].decode(errors="replace") if index is not None and index < len(tokens) else ""


def check_prompt(text: str) -> None:
    if not text:
        raise InputError("The prompt is empty", "Give some text with -p")
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(
            "The prompt is not valid UTF-8 text", "Check the encoding of the terminal or the file it came from"
        )


def chat_template(model: Container) -> str:
    """Raises if there is none, since a system prompt needs one."""
    if not (template := model.get("tokenizer.chat_template")):
        raise InputError("The model has no chat template, and so no place for a system prompt", "Leave it out")
    return str(template)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _render(template: str, **variables: object) -> str:
    """With all that transformers gives a template."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    environment.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    # A `generation` block only marks the assistant's words for training.
    template = re.sub(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})", r"\1with", template)
    return environment.from_string(template).render(tools=None, documents=None, **variables)


def render_prompt(model: Container, text: str, system_prompt: str | None = None) -> str:
    """`text` as a user's turn. A model without a chat template continues it instead."""
    template = chat_template(model) if system_prompt else model.get("tokenizer.chat_template")
    if not template:
        return text
    turns = [{"role": "system", "content": system_prompt}] if system_prompt else []
    turns.append({"role": "user", "content": text})
    tokens = {f"{name}_token": token for name, role in _ROLES.items() if (token := _token_text(model, role))}
    try:
        rendered = _render(template, messages=turns, add_generation_prompt=True, **tokens)
    except Exception as error:  # a template is a program, and can fail in any way
        raise InputError(f"The model's chat template failed: {error}", "Pass --raw to go without it") from None
    return without_bos(model, rendered)


def without_bos(model: Container, chat: str) -> str:
    """llama.cpp's tokenizer adds BOS itself where the model asks for it, and by default for two vocabularies."""
    by_default = model.get("tokenizer.ggml.model") == "llama" or model.get("tokenizer.ggml.pre") == "llama-bpe"
    return chat.removeprefix(_token_text(model, "bos") if model.get("tokenizer.ggml.add_bos_token", by_default) else "")
