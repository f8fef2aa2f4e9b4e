"""Renders a model's chat template here, so that every llama-cli is given the very same text."""

import re
from datetime import datetime
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tmac_py.errors import InputError
from tmac_py.intn.container import Container


def _token_text(model: Container, role: str) -> str:
    index, tokens = model.get(f"tokenizer.ggml.{role}_token_id"), model.get("tokenizer.ggml.tokens", [])
    return tokens[index].decode(errors="replace") if index is not None and index < len(tokens) else ""


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def check_prompt(text: str) -> None:
    if not text:
        raise InputError("The prompt is empty", "Give some text with -p")
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(
            "The prompt is not valid UTF-8 text", "Check the encoding of the terminal or the file it came from"
        )


def render_prompt(model: Container, text: str) -> str:
    """`text` as a user's turn. A model without a chat template continues it instead."""
    template = model.get("tokenizer.chat_template")
    if not template:
        return text
    bos = _token_text(model, "bos")
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    try:
        rendered = environment.from_string(template).render(
            messages=[{"role": "user", "content": text}],
            add_generation_prompt=True,
            bos_token=bos,
            eos_token=_token_text(model, "eos"),
            raise_exception=_raise,
            strftime_now=datetime.now().strftime,
        )
    except (jinja2.TemplateError, TypeError) as error:
        raise InputError(f"The model's chat template failed: {error}", "Pass --raw to go without it") from None
    # llama.cpp's tokenizer adds BOS itself where the model asks for it, and by default for these two vocabularies.
    by_default = model.get("tokenizer.ggml.model") == "llama" or model.get("tokenizer.ggml.pre") == "llama-bpe"
    return rendered.removeprefix(bos) if model.get("tokenizer.ggml.add_bos_token", by_default) else rendered
