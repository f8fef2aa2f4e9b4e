"""Makes the edits of docs/extending.md on a copy of the project."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from tests.support import ROOT
from tests.support.manual import code_blocks, section, tmac_commands

pytestmark = pytest.mark.slow

MULTIPLY_Q8_1 = """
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


@pytest.fixture
def copy(tmp_path):
    for folder in ("tmac_py", "kernels", "tuning", "models"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    return tmp_path


def insert(path, after, code, indent=0):
    text = path.read_text()
    assert after in text
    path.write_text(text.replace(after, after + textwrap.indent(code, " " * indent), 1))


def python(copy, *arguments):
    command, environment = [sys.executable, "-P", *arguments], os.environ | {"PYTHONPATH": f"{copy}:{ROOT}"}
    result = subprocess.run(command, env=environment, cwd=copy, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def edits(text):
    return [code for language, code in code_blocks(text) if language != "sh"]


def test_a_new_block_type_is_a_row_and_a_reader(copy):
    row, reader, _ = edits(section("docs/extending.md", "Adding a block type"))
    insert(copy / "tmac_py/values/block_types.py", "    for source in (\n", f"{row},")
    (copy / "kernels/runtime/sources/q8_1.c").write_text(reader)
    assert float(python(copy, "-c", MULTIPLY_Q8_1)) < 2e-4


def test_a_new_inner_loop_is_a_name_and_a_primitive(copy):
    member, variant, primitive = edits(text := section("docs/extending.md", "Adding an inner loop"))
    insert(copy / "tmac_py/values/variants.py", "`and`, `ushr` and `orr`\n", member, indent=4)
    insert(copy / "tmac_py/values/isa.py", "variants=(TableVariant(Summing.PAIRS),", f"{variant},")
    insert(copy / "tmac_py/codegen/tables/primitives.py", "    has_few_registers = True\n", primitive, indent=4)
    assembly = python(copy, "-m", "tmac_py", *next(tmac_commands(text)))
    assert "vpmulhuw" in assembly and "vpsrlw" not in assembly
