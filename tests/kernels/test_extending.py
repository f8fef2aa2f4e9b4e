"""Follows "Adding a block type" of docs/extending.md, on a copy of the project."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CHECK = """
import numpy as np
import pytest
from tests.support.programs import multiply_on
from tmac_py import reference
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.local import Host
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.programs import kernels_program
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.block_types import GGML_TYPES

pytestmark = pytest.mark.slow

source, rng = GGML_TYPES["Q8_1"], np.random.default_rng(0)
halves, q = rng.normal(size=(40, 3, 2)).astype("<f2"), rng.integers(-128, 128, (40, 3, 32), np.int8)
blocks, x = np.concatenate([halves.view("u1"), q.view("u1")], axis=2), rng.standard_normal((5, 96))
program = kernels_program(kernels_for(host_isa(), [KernelFormat.of_source(source)]))
_, (y,) = multiply_on(Host(), program, (source.number, 40, 96, *[0] * 6), blocks, x)
print(reference.nmse(y, x @ (halves[..., :1].astype("f8") * q).reshape(40, 96).T))
"""


def test_a_new_block_type_is_one_row_and_its_reader(tmp_path):
    section = (ROOT / "docs/extending.md").read_text().partition("## Adding a block type")[2].partition("\n## ")[0]
    row, reader = re.findall(r"```\w+\n(.*?) *```", section, re.DOTALL)
    for folder in ("tmac_py", "kernels", "tuning", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    table = tmp_path / "tmac_py/values/block_types.py"
    table.write_text(table.read_text().replace("    for source in (\n", f"    for source in (\n{row},", 1))
    (tmp_path / "kernels/runtime/sources/q8_1.c").write_text(reader)
    environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    result = subprocess.run([sys.executable, "-P", "-c", CHECK], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(result.stdout) < 2e-4
