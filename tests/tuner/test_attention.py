"""The tuner's choice for attention, and its way through a kcfg."""

import random

import pytest

from tests.support import tmac, tmac_error
from tmac_py.devices.local import Host
from tmac_py.timing.harness import Trial
from tmac_py.tuner.attention import choose_attention
from tmac_py.tuner.timer import Batch
from tmac_py.values.attention import AttentionSchedule

DEFAULT, OTHER = map(AttentionSchedule.parse, ("rows.s16.b16", "rows.s4.b32"))


def choice(costs, wrong=()):
    rng = random.Random(0)

    def measure(step, spec, tokens, candidates, effort):
        def trial(schedule):
            times = [int(1e6 * costs.get(schedule, 1) * rng.gauss(1, 0.05)) for _ in range(effort.max_rounds)]
            return Trial("wrong" if schedule in wrong else "ok", times)

        return Batch({text: trial(AttentionSchedule.parse(text.removesuffix("@3"))) for text in candidates})

    return choose_attention(measure, None, 3, DEFAULT, 1)


def test_only_a_real_gain_by_a_right_kernel_replaces_the_default():
    assert choice({OTHER: 0.7}).schedule == OTHER and choice({}).schedule is None
    refused = choice({OTHER: 0.7}, wrong=[OTHER])
    assert refused.schedule is None and refused.rejected == {str(OTHER): "wrong"}


@pytest.fixture
def kcfg_with(tmp_path):
    described = Host().description

    def write(line):
        sections = (f"[tmac.core.{x}]\nisa = {described.isa.name}\n{line}\n" for x in described.cpu.core_types)
        (path := tmp_path / "kcfg.ini").write_text("".join(["[tmac]\n", *sections]))
        return path

    return write


def test_a_tuned_schedule_runs_and_changes_no_text(tiny, kcfg_with):
    usual, tuned = (tmac("run", tiny, "-p", "a", *x) for x in ([], ["--kcfg", kcfg_with(f"attention = {OTHER}")]))
    assert tuned.stdout == usual.stdout and f"ran attention with {OTHER} (tuned)" in tuned.stderr
    assert "ran attention with" not in usual.stderr


def test_an_unknown_schedule_and_a_misspelt_key_are_named(tiny, kcfg_with):
    log = tmac("run", tiny, "-p", "a", "--kcfg", kcfg_with("attention = rows.s3.b1")).stderr
    assert "attention has no schedule rows.s3.b1, so the default runs" in log
    assert "Write attention" in tmac_error("run", tiny, "-p", "a", "--kcfg", kcfg_with(f"atention = {OTHER}"))
