import json
import math
import subprocess

import pytest

from tests.support import tmac_error
from tests.support.programs import llama_programs
from tests.support.stock import quantized
from tmac_py.bench import synthetic
from tmac_py.bench.architectures import architecture_of
from tmac_py.bench.quant_mixes import MIXES
from tmac_py.convert.options import PackOptions
from tmac_py.formats.model_file import open_gguf
from tmac_py.model.presets import Preset, presets

# As their makers give them, in billions.
PARAMETERS = {"llama-3.2-1b": 1.24, "llama-3.2-3b": 3.21, "qwen3.5-2b-ternary": 1.88, "granite-3.1-1b-moe": 1.33}
PARAMETERS |= {"qwen3.5-2b": 1.88, "qwen3.5-0.8b": 0.75, "gemma-4-e2b": 4.63}  # without their encoders


@pytest.mark.parametrize("name", PARAMETERS)
def test_shapes_and_sizes_describe_the_published_model(name):
    architecture = architecture_of(presets()[name]["sizes"])
    assert {shape[-2:] for shape in architecture.matrices.values()} == {(x.rows, x.cols) for x in Preset(name).specs()}
    count = sum(map(math.prod, (architecture.embeddings | architecture.matrices | architecture.floats).values()))
    assert round(count / 1e9, 2) == PARAMETERS[name]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bits", "taken"),
    [
        ("qwen3.5-2b-ternary", None, "26 of 26 Q2_0"),
        ("granite-3.1-1b-moe", 3, "28 of 28 INT_N"),
        ("gemma-4-e2b", 2, "80 of 80 INT_N"),
    ],
)
def test_llama_cpp_runs_a_smaller_random_model_of_each_kind(name, bits, taken, monkeypatch):
    sizes = presets()[name]["sizes"] | {"blocks": 4, "width": 256, "ffn": 128, "vocabulary": 512}
    sizes |= {"blocks": 10, "shared_blocks": 5} if "shared_blocks" in sizes else {}
    monkeypatch.setattr(synthetic, "presets", lambda: {name: {"sizes": sizes}})
    path = synthetic.preset_model(Preset(name), PackOptions(bits=bits)).path
    command = [llama_programs() / "llama-bench", "-m", path, "-p", "8", "-n", "2", "-r", "1", "-t", "1", "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(json.loads(result.stdout)) == 2 and f"{taken} tensors are on the lookup-table" in result.stderr


@pytest.mark.parametrize("name", ["llama-3.2-1b", "granite-3.1-1b-moe", "qwen3.5-2b", "gemma-4-e2b"])
def test_a_mix_has_llama_quantizes_own_types(name, monkeypatch, tmp_path):
    sizes = presets()[name]["sizes"] | {"width": 256, "ffn": 256, "vocabulary": 32, "head_size": 64}
    sizes |= {"linear_heads": 2} if "linear_heads" in sizes else {}
    sizes |= (
        {"heads": 4, "kv_heads": 2, "experts": 2, "experts_used": 1}
        if "experts" in sizes
        else {"heads": 4, "kv_heads": 1}
    )
    monkeypatch.setattr(synthetic, "presets", lambda: {name: {"sizes": sizes}})
    (source := tmp_path / "source.gguf").symlink_to(synthetic.preset_model(Preset(name, "Q8_0"), PackOptions()).path)
    for mix in MIXES:
        files = synthetic.mixed_model(Preset(name), mix), open_gguf(quantized(source, mix, "--allow-requantize"))
        ours, theirs = ({x.name: file.type_name(x) for x in file.container.tensors} for file in files)
        assert ours == theirs, mix


def test_a_mix_is_for_a_preset_alone():
    assert "no other type or width" in tmac_error("bench", "llama-3.2-1b", "--mix", "q4_k_m", "--bits", 4)
    assert "blocks do not fit the 3200 columns" in tmac_error("bench", "hf-bitnet-3b", "--mix", "q4_k_m")
