"""The tuner's choice for long batches."""

import random
import re
from dataclasses import replace
from threading import Event

import numpy as np
import pytest

from tests.support.blocks import COLS, SOURCES, multiply, random_blocks, weights_of
from tmac_py import reference
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.panels.microkernel_choice import all_microkernels, default_microkernels
from tmac_py.devices.local import Qemu
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.packing.shapes import Shapes
from tmac_py.research import read_trials
from tmac_py.timing.harness import Trial
from tmac_py.tuner.panels import choose_panels
from tmac_py.tuner.session import tune
from tmac_py.tuner.timer import Batch
from tmac_py.values.isa import ISAS, NEON_I8MM
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.layout import LayerShape
from tmac_py.values.panels import NO_PANELS, Microkernel
from tmac_py.workflows.tune import summary_of

SME, SPEC = Microkernel.parse("smopa.r64.t64"), SOURCES["Q4_K"].spec(77, COLS)


def choice(costs, wrong=()):
    rng = random.Random(0)

    def measure(step, spec, tokens, candidates, effort):
        assert all(text.endswith("@4,5") for text in candidates)  # the cores share the unit
        names = {text: text.partition("@")[0] for text in candidates}
        times = {
            x: [int(1e6 * costs.get(x, 1) * rng.gauss(1, 0.05)) for _ in range(effort.max_rounds)]
            for x in names.values()
        }
        return Batch({text: Trial("wrong" if x in wrong else "ok", times[x]) for text, x in names.items()})

    return choose_panels(measure, SPEC, [4, 5], all_microkernels(NEON_I8MM), 1)


def test_only_a_real_gain_replaces_the_default():
    assert choice({SME.name: 0.5}).panels == SME and choice({NO_PANELS: 0.8}).panels == NO_PANELS
    assert choice({}).panels is None
    refused = choice({SME.name: 0.5}, wrong=[SME.name])
    assert refused.panels is None and refused.rejected == {SME.name: "wrong"}


def test_the_matrix_unit_is_no_default():
    assert not any(x.needs for isa in ISAS.values() for x in default_microkernels(isa).values())


class FastMatrixUnit(Qemu):
    """The programs run and are checked as they are. Only the unit's times are those of a core that has one."""

    def run(self, command, *listeners):
        outcome, candidates = super().run(command, *listeners), [x for x in command.arguments if "@" in x]
        for index in (i for i, text in enumerate(candidates) if text.startswith(SME.name)):
            outcome = replace(
                outcome, stdout=re.sub(rb"(?m)^time %d \d+" % index, b"time %d 1" % index, outcome.stdout)
            )
        return outcome


@pytest.mark.conda
def test_the_matrix_unit_is_chosen_where_it_wins_and_then_runs(qemu_with_sme2, tmp_path):
    device, kcfg, log = FastMatrixUnit("max,sme_fa64=off"), tmp_path / "kcfg.ini", tmp_path / "trials.jsonl"
    result = tune(device, Shapes([LayerShape(SPEC, COLS)], []), kcfg, log, 600, Event(), compare_with_ggml=None)
    assert summary_of(result)["panels"] == {"choice": SME.name, "speedup": None, "rejected": {}}
    assert SME.name in {row["schedule"] for row in read_trials(log).records() if row["phase"] == "panels"}
    tuning, blocks, x = (
        tuning_of(Kcfg.read(kcfg)),
        random_blocks("Q4_K"),
        np.random.default_rng(0).normal(size=(70, COLS)),
    )
    kernels = kernels_for(NEON_I8MM, [KernelFormat.of(SPEC)], tuning)
    outcome, (y,) = multiply(device, kernels, "Q4_K", blocks, x, tuning=tuning)
    assert f"ran panels of {SPEC.name} with {SME.name} (tuned)" in outcome.text
    assert reference.nmse(y, x @ weights_of("Q4_K", blocks).T) <= 2e-4
