import json
import math
import subprocess

import pytest

from tests.support.programs import llama_programs
from tmac_py.bench import synthetic
from tmac_py.bench.blueprints import blueprint
from tmac_py.model.presets import Preset, presets
from tmac_py.packing.options import PackOptions

# As their makers give them, in billions.
PARAMETERS = {"llama-3.2-1b": 1.24, "llama-3.2-3b": 3.21, "qwen3.5-2b-ternary": 1.88, "granite-3.1-1b-moe": 1.33}


@pytest.mark.parametrize("name", PARAMETERS)
def test_shapes_and_sizes_describe_the_published_model(name):
    plan = blueprint(presets()[name]["sizes"])
    assert {shape[-2:] for shape in plan.matrices.values()} == {(x.rows, x.cols) for x in Preset(name).specs()}
    count = sum(map(math.prod, (plan.ends | plan.matrices | plan.floats).values()))
    assert round(count / 1e9, 2) == PARAMETERS[name]


@pytest.mark.parametrize(
    ("name", "bits", "taken"),
    [("qwen3.5-2b-ternary", None, "26 of 26 Q2_0"), ("granite-3.1-1b-moe", 3, "28 of 28 INT_N")],
)
def test_llama_cpp_runs_a_smaller_random_model_of_each_kind(name, bits, taken, monkeypatch):
    sizes = presets()[name]["sizes"] | {"blocks": 4, "width": 256, "ffn": 128, "vocabulary": 512}
    monkeypatch.setattr(synthetic, "presets", lambda: {name: {"sizes": sizes}})
    path = synthetic.preset_model(Preset(name), PackOptions(bits=bits)).path
    command = [llama_programs() / "llama-bench", "-m", path, "-p", "8", "-n", "2", "-r", "1", "-t", "1", "-o", "json"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert len(json.loads(result.stdout)) == 2 and f"{taken} tensors are on the lookup-table" in result.stderr
