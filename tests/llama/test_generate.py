"""tmac-generate, which `tmac run` uses so as not to build llama-cli."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from gguf import GGUFValue
from hypothesis import given
from hypothesis import strategies as st

from tests.support import tmac
from tests.support.logits import rewritten, without_witness
from tests.support.models import tiny_model
from tests.support.packing import pack
from tmac_py.base.errors import TmacError
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.devices.base import Command
from tmac_py.devices.local import Host
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.container import Container
from tmac_py.formats.model_file import open_model
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.generate import _Text
from tmac_py.llama_run.prompt import render_prompt
from tmac_py.values.kernel import KernelFormat


@pytest.mark.parametrize("prompt", ["a", "The name of an object\n", "é " * 300])
def test_it_writes_what_llama_cli_writes(tiny, tmp_path, prompt):
    arguments = [tiny, "--raw", "-p", prompt, "-n", 24, "--json"]
    expected = json.loads(tmac("validate", *arguments, "-o", tmp_path).stdout)["text"]
    assert json.loads(tmac("run", *arguments).stdout)["text"] == expected.strip()


def test_a_temperature_varies_the_text(tiny):
    assert len({tmac("run", tiny, "-p", "a", "-n", 32, "--temperature", 5).stdout for _ in range(2)}) == 2


@given(st.text(" \n\taé語", max_size=12), st.integers(1, 4))
def test_text_arrives_trimmed_and_in_whole_characters(text, size):
    pieces, data = [], text.encode() + "語".encode()[:2]
    stream = _Text(pieces.append)
    for start in range(0, len(data), size):
        stream.feed(data[start : start + size])
    assert "".join(pieces) == text.strip()


def test_the_program_holds_only_the_kernels_of_its_models_formats(tiny, tmp_path):
    program = build_program("tmac-generate", kernels_for(host_isa(), map(KernelFormat.of, open_model(tiny).specs)))
    assert [file.name for file in program.parent.iterdir()] == ["tmac-generate"]
    tiny_model(tmp_path / "other", bits=4)
    pack(tmp_path / "other")
    outcome = Host().run(Command([str(program), str(tmp_path / "other.gguf"), __file__, "1", "4096", "1", "0"], 60))
    assert diagnose(outcome, "It").kind == "missing-kernel" and "other weights than 4 bits" in outcome.log


def test_a_prompt_with_more_tokens_than_bytes(tiny, tmp_path):
    """Without a piece for it, SentencePiece spells each space as three bytes."""

    def without_spaces(fields):
        tokens = fields["tokenizer.ggml.tokens"]
        renamed = [token.replace("▁".encode(), b"~~") for token in tokens.value]
        return without_witness(fields) | {"tokenizer.ggml.tokens": replace(tokens, value=renamed)}

    model = rewritten(tiny, tmp_path / "model.gguf", metadata=without_spaces)
    arguments = [model, "--raw", "-p", "a" + " " * 200 + "b", "-n", 4]
    assert "PASSED" in tmac("validate", *arguments, "-o", tmp_path).stdout and tmac("run", *arguments).stdout.strip()


def test_chat_templates_have_what_transformers_gives_them():
    def rendered(template):
        return render_prompt(Container(Path(), {"tokenizer.chat_template": GGUFValue(template, 8)}, [], 32, 0), "<é>")

    assert (
        rendered("{% generation %}{{ messages[0] | tojson }}{% endgeneration %}")
        == '{"role": "user", "content": "<é>"}'
    )
    for template in ("{{ raise_exception('no') }}", "{{ 1 // 0 }}", "{% if"):
        with pytest.raises(TmacError, match="chat template failed"):
            rendered(template)
