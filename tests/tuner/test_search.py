import json
import random
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from tests.support.machine import BIG
from tests.support.programs import planted_program
from tmac_py import TmacError
from tmac_py.codegen.default_table import default_remainder
from tmac_py.codegen.defaults import default_schedule, layouts_of
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.programs import kernels_program
from tmac_py.devices.local import Host
from tmac_py.devices.select import open_device
from tmac_py.timing.harness import Effort, Trial
from tmac_py.tuner import timer
from tmac_py.tuner.log import open_log
from tmac_py.tuner.search import fastest_layout, search
from tmac_py.tuner.timer import Batch, Timer
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.specs import WeightSpec

SPEC = WeightSpec(rows=256, cols=1024, bits=2, group_size=128, zeros=True)
FORMAT = KernelFormat.of(SPEC)
PLANTED = {
    "does nothing": ("", "wrong"),
    "spoils one row": ("RIGHT; y[1] += 1;", "wrong"),
    "crashes": ("*(volatile char *) 8 = 1;", "crashed"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_wrong_candidate_never_wins(tmp_path, fault):
    isa, (body, verdict) = host_isa(), PLANTED[fault]
    default = default_remainder(isa)
    kernels = kernels_for(isa, [FORMAT]).with_kernels([checked_kernel(isa, FORMAT, default)])
    space = search_space(isa, FORMAT, "decode")
    planted = next(x for x in space if x.rows == default.rows and checked_kernel(isa, FORMAT, x) not in kernels.kernels)
    wrong = checked_kernel(isa, FORMAT, planted)
    clock = Timer(Host(), str(planted_program(tmp_path, kernels.with_kernels([wrong]), wrong, body)), deadline=0)
    cpu = Host().description.cpu.cpus[0]
    result = search(lambda _, *rest: clock.measure(*rest), SPEC, "decode", cpu, [default, planted], 0)
    assert result.rejected == {str(planted): verdict} and result.schedule.code_name == default.code_name


def simulated(cost, rng, step, spec, tokens, candidates, effort):
    """Timings with 10% noise, from a known cost of each schedule."""
    costs = {text: cost(Schedule.parse(text.partition("@")[0])) for text in candidates}
    rounds = range(effort.max_rounds)
    return Batch({text: Trial("ok", [int(ns * rng.gauss(1, 0.1)) for _ in rounds]) for text, ns in costs.items()})


def test_finds_a_real_gain_and_is_not_fooled_by_noise():
    space = search_space(host_isa(), FORMAT, "decode")

    def winner(cost, seed):
        return search(partial(simulated, cost, random.Random(seed)), SPEC, "decode", 0, space, 1).schedule

    def sloped(schedule):
        return 1e6 * (0.8 if schedule.code_name == space[5].code_name else 1) * (0.8 if schedule.prefetch == 512 else 1)

    assert {winner(sloped, seed) for seed in range(10)} == {replace(space[5], prefetch=512)}
    assert sum(winner(lambda _: 1e6, seed) != space[0] for seed in range(50)) <= 1


@pytest.mark.parametrize("step", ["screen", "refine"])
@pytest.mark.parametrize("index", [0, 5], ids=["the default", "the fastest"])
def test_a_schedule_that_crashed_once_never_wins(step, index):
    space = search_space(host_isa(), FORMAT, "decode")
    flaky = f"{space[index]}@0"

    def measure(own_step, *rest):
        batch = simulated(
            lambda x: 5e5 if x.code_name == space[index].code_name else 1e6, random.Random(0), own_step, *rest
        )
        return Batch(batch.trials | ({flaky: Trial("crashed")} if own_step == step else {}))

    if index == 0:
        with pytest.raises(TmacError, match=r"The default schedule .* is crashed"):
            search(measure, SPEC, "decode", 0, space, 1)
    else:
        result = search(measure, SPEC, "decode", 0, space, 1)
        assert result.rejected == {str(space[index]): "crashed"} and result.schedule.code_name != space[index].code_name


def test_waits_out_throttling(phone, monkeypatch):
    cap, waits = "/sys/devices/system/cpu/cpu3/cpufreq/scaling_max_freq", []
    phone.machine.write(cap, "2400000")
    device = open_device("android")
    isa = device.description.isa
    (program,) = device.push([kernels_program(kernels_for(isa, [FORMAT]))])
    clock = Timer(device, program, deadline=float("inf"))
    monkeypatch.setattr(timer, "COOLING_SECONDS", 0.001)
    monkeypatch.setattr(timer, "note", lambda text: (waits.append(text), phone.machine.write(cap, next(caps))))
    measure = partial(clock.measure, SPEC, 1, [f"{default_remainder(isa)}@3"], Effort(1, 1, 0, 256))
    assert not measure().was_throttled and not waits

    phone.machine.write(cap, "1200000")
    caps = iter(["1800000", "2400000", *["1200000"] * 9])
    assert not measure().was_throttled and len(waits) == 2
    phone.machine.write(cap, "1200000")
    assert measure().was_throttled


def test_a_version_1_log_still_resumes(tmp_path):
    """The stored log stands for those that users have. It must never be regenerated."""
    path = tmp_path / "kcfg.trials.jsonl"
    stored = Path(__file__).with_name("version-1.trials.jsonl").read_bytes()
    path.write_bytes(stored + stored.replace(b"900", b"Infinity") + b'{"version": 1, "ru')
    step = f"{BIG}/decode.m32_k64_b2_g32_z1/cpu3/screen"
    with open_log(path, "another device") as log:
        assert not log.earlier
    with open_log(path, "0123456789abcdef") as log:
        trials = {"dot.r16.t1.u2.p2048@3": Trial("ok", [900, 910]), "dot.r8.t1.u1.p2048@3": Trial("wrong", [])}
        assert log.earlier == {step: Batch(trials)}
        with pytest.raises(TmacError, match="Another `tmac tune` is using"), open_log(path, "x"):
            pass
        log.finish()
    with open_log(path, "0123456789abcdef") as log:
        assert not log.earlier
    path.write_text(json.dumps({"version": 2}))
    with pytest.raises(TmacError, match="has version 2"), open_log(path, "x"):
        pass


@pytest.mark.parametrize(("prefill_ns", "expected"), [(90, "stacked"), (4000, "planes")])
def test_a_layout_must_win_over_both_phases(prefill_ns, expected):
    """Stacked codes decode 10% faster here."""
    spec, isa = replace(SPEC, bits=3, rows=512), ISAS["neon-dotprod"]
    format = KernelFormat.of(spec)
    defaults = {x: [default_schedule(isa, format, x, layout=own) for own in layouts_of(isa, format)] for x in PHASES}

    def measure(step, timed, tokens, candidates, effort):
        times = (100, 90, 120) if tokens == 1 else (3200, prefill_ns, 3200)
        return Batch({text: Trial(nanoseconds=[time]) for text, time in zip(candidates, times, strict=True)})

    assert fastest_layout(dict.fromkeys(PHASES, measure), spec, 0, defaults, 1) == expected
