"""The choice of a draft's length, against the best fixed one, which only hindsight knows."""

import subprocess
from pathlib import Path

import pytest

from tmac_py.base.resources import KERNELS
from tmac_py.compiler import toolchain
from tmac_py.compiler.host import host_isa


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    folder = KERNELS / "speculation"
    sources = [
        f"-I{folder}",
        f"-I{KERNELS / 'include'}",
        Path(__file__).with_name("simulate.cpp"),
        folder / "draft_length.cpp",
    ]
    program = toolchain.link(
        toolchain.static_target(host_isa()), sources, tmp_path_factory.mktemp("s") / "simulate", "c++"
    )
    return lambda *numbers: list(map(float, subprocess.check_output([program, *map(str, numbers)]).split()))


def best_rate(chance, token_cost):
    return max(sum(chance**i for i in range(length + 1)) / (1 + token_cost * length) for length in range(8))


@pytest.mark.parametrize("token_cost", [0.02, 0.15, 0.4, 1])
@pytest.mark.parametrize("chance", [0, 0.2, 0.5, 0.8, 0.97])
def test_it_comes_near_the_best_length_and_hardly_ever_loses(simulate, chance, token_cost):
    for rate in simulate(chance, token_cost, chance, token_cost):
        assert rate >= max(0.96, 0.9 * best_rate(chance, token_cost))


@pytest.mark.parametrize(("first", "then"), [((0, 0.1), (0.9, 0.1)), ((0.9, 1), (0.9, 0.1)), ((0.9, 0.1), (0.9, 1))])
def test_it_follows_a_change_of_the_text_or_the_machine(simulate, first, then):
    assert simulate(*first, *then)[1] >= max(0.96, 0.7 * best_rate(*then))
