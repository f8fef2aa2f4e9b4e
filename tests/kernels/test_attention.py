"""The generated attention against the formula in float64."""

import functools
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import compile_c
from tmac_py.codegen.default_table import attention_kernels, default_attention, tile_kernels
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.codegen.symbols import symbol_of
from tmac_py.compiler import objects, toolchain
from tmac_py.devices.base import Command
from tmac_py.values.attention import AttentionSchedule, CacheType, Stage


def graph_objects(isa, folder):
    return objects.kernel_objects([kernels_for(isa, ()).with_attention(AttentionSchedule.all())], folder)


def link(isa, folder, linked):
    inputs = [*objects.INCLUDES, Path(__file__).with_name("attend.c"), *linked]
    inputs += objects.runtime_objects(isa, for_program=False)
    return toolchain.link(toolchain.static_target(isa), inputs, folder / "attend")


@pytest.fixture(scope="module")
def program_for(tmp_path_factory):
    return functools.cache(lambda isa: link(isa, folder := tmp_path_factory.mktemp("a"), graph_objects(isa, folder)))


@pytest.fixture
def attend(isa_and_device, program_for, tmp_path):
    """Arrays are [sequence, token or position, head, column]. Gives the kernels' result, and the formula's."""

    def run(queries, keys, values, types, mask=None, sinks=None, cap=0, max_bias=0, threads=1, scale=0.2, **how):
        isa, device = isa_and_device
        kinds = [gguf.GGMLQuantizationType[kind.name] for kind in types]
        stored = [gguf.quantize(x.astype("f4"), kind) for x, kind in zip((keys, values), kinds, strict=True)]
        given = [queries.astype("f4"), sinks, *stored, mask]
        (tmp_path / "in").write_bytes(b"".join(x.tobytes() for x in given if x is not None))
        numbers = [*queries.shape[:2], keys.shape[1], queries.shape[2], keys.shape[2]]
        for kind, array in zip(types, (keys, values), strict=True):
            numbers += [list(CacheType).index(kind), array.shape[3]]
        numbers += [int(mask is not None), int(sinks is not None), threads, scale, cap, max_bias]
        numbers += [int(how.get("is_prompt", False)), how.get("schedule", default_attention(isa))]
        arguments = [program_for(isa), tmp_path / "in", tmp_path / "out", *numbers]
        outcome = device.run(Command(list(map(str, arguments)), 300))
        assert outcome.status == 0, outcome
        exact = [np.nan_to_num(gguf.dequantize(x, kind)) for x, kind in zip(stored, kinds, strict=True)]
        is_decoding = queries.shape[1] <= 8 and not how.get("is_prompt")
        expected = formula(
            as_multiplied(given[0], types[0], isa) if is_decoding else given[0],
            *exact,
            mask,
            sinks,
            scale,
            cap,
            max_bias,
        )
        return np.fromfile(tmp_path / "out", "f4").reshape(expected.shape), expected

    return run


def as_multiplied(queries, keys, isa):
    """In decoding, queries are rounded to the kind of number that the keys are multiplied in."""
    if keys is CacheType.F16:
        return queries.astype("f2").astype("f4") if "asimdfhm" in isa.needs else queries
    blocks = queries.reshape(-1, 32)
    peaks = np.abs(blocks).max(axis=1, keepdims=True)
    return (np.rint(blocks.astype("f8") * (np.float32(127) / peaks)) * (peaks / 127)).reshape(queries.shape)


@pytest.fixture
def tolerance(isa_and_device):
    """A weight that is made float16 is off by up to 2**-11 of itself, and values reach about 4."""
    return 2e-3 if "asimdfhm" in isa_and_device[0].needs else 2e-5


def alibi_slopes(heads, max_bias):
    """Press et al.'s: those of the next lower power of two, and then every other one of the power above."""
    power = 2 ** int(np.log2(heads))
    lower, upper = (2.0 ** (-max_bias * np.arange(1, count + 1) / count) for count in (power, 2 * power))
    return np.concatenate([lower, upper[::2]])[:heads]


def formula(queries, keys, values, mask, sinks, scale, cap, max_bias):
    heads = queries.shape[2]
    keys, values = (np.repeat(x.astype("f8"), heads // x.shape[2], axis=2) for x in (keys, values))
    logits = scale * np.einsum("sthc,sphc->sthp", queries, keys)
    logits = cap * np.tanh(logits / cap) if cap else logits
    if mask is not None:
        logits += alibi_slopes(heads, max_bias)[:, None] * mask[:, :, None].astype("f8")
    sinks = np.full(heads, -1e300) if sinks is None else sinks.astype("f8")
    total = np.logaddexp(np.logaddexp.reduce(logits, axis=-1), sinks)
    return np.einsum("sthp,sphc->sthc", np.exp(logits - total[..., None]), values)


def random_mask(rng, shape):
    """Each token has a window with holes, which may be empty, and a bias within it."""
    positions = np.arange(shape[-1])
    first, last = np.sort(rng.integers(-shape[-1] // 2, shape[-1] + 9, (2, *shape[:2], 1)), axis=0)
    is_seen = (first <= positions) & (positions <= last) & (rng.random(shape) < 0.9)
    return np.where(is_seen, -rng.random(shape) * 4, -np.inf).astype("f2")


@settings(max_examples=60)
@given(
    sequences=st.integers(1, 2),
    tokens=st.sampled_from([1, 2, 5, 9, 23]),
    positions=st.sampled_from([1, 7, 32, 33, 256, 1300]),
    sharing=st.integers(1, 9),
    cache_heads=st.integers(1, 3),
    sizes=st.sampled_from([(32, 32), (64, 64), (96, 32), (128, 128)]),
    types=st.tuples(st.sampled_from(CacheType), st.sampled_from(CacheType)),
    extras=st.sets(st.sampled_from(["no mask", "sinks", "cap", "alibi"])),
)
def test_any_shape(attend, tolerance, sequences, tokens, positions, sharing, cache_heads, sizes, types, extras):
    rng, heads = np.random.default_rng([tokens, positions, sharing]), sharing * cache_heads
    found, expected = attend(
        2 * rng.standard_normal((sequences, tokens, heads, sizes[0])),
        *(rng.standard_normal((sequences, positions, cache_heads, size)) for size in sizes),
        types,
        mask=None if "no mask" in extras else random_mask(rng, (sequences, tokens, positions)),
        sinks=(5 * rng.standard_normal(heads)).astype("f4") if "sinks" in extras else None,
        cap=4 if "cap" in extras else 0,
        max_bias=8 if "alibi" in extras else 0,
        threads=1 + positions % 3,
    )
    np.testing.assert_allclose(found, expected, atol=tolerance)


def operands(tokens, positions=600):
    rng = np.random.default_rng(0)
    return rng.standard_normal((1, tokens, 6, 80)), *rng.standard_normal((2, 1, positions, 2, 80)), [CacheType.F16] * 2


ALONE_AND_IN_TILES = pytest.mark.parametrize("tokens", [1, 4, 30])


@pytest.mark.parametrize("window", [50, 1000])
@pytest.mark.parametrize("past", [0, 77])
def test_a_causal_prompt(attend, past, window):
    """Its blocks are wholly seen, partly seen and hidden, and its queries fill several spans."""
    behind = past + np.arange(190)[:, None] - np.arange(past + 230)
    mask = np.where((behind >= 0) & (behind < window), 0, -np.inf).astype("f2")[None]
    one, two = (attend(*operands(190, past + 230), mask, threads=threads) for threads in (1, 3))
    np.testing.assert_allclose(*one, atol=2e-5)
    np.testing.assert_array_equal(one[0], two[0])


def test_the_bits_do_not_depend_on_the_threads(attend):
    one, *others = (attend(*operands(1), threads=threads)[0] for threads in (1, 2, 5))
    np.testing.assert_array_equal(others, [one, one])


def causal_operands(tokens, past, sharing, cache):
    rng, behind = np.random.default_rng(past), past + np.arange(tokens)[:, None] - np.arange(past + tokens + 40)
    keys, values = rng.standard_normal((2, 1, behind.shape[1], 2, 96))
    mask = np.where((behind >= 0) & (behind < 1000), 0, -np.inf).astype("f2")[None]
    return rng.standard_normal((1, tokens, 2 * sharing, 96)), keys, values, [cache] * 2, mask


@pytest.mark.parametrize("cache", CacheType)
@pytest.mark.parametrize(("past", "sharing"), [(0, 1), (60, 3), (1020, 1), (1149, 5)])
def test_a_token_has_the_same_bits_alone_in_a_draft_and_beside_another_sequence(attend, past, sharing, cache):
    queries, keys, values, types, mask = causal_operands(8, past, sharing, cache)
    together, _ = attend(queries, keys, values, types, mask)
    for own in (slice(0, 1), slice(4, 5), slice(2, 5), slice(6, 8)):
        end = past + own.stop
        found, _ = attend(queries[:, own], keys[:, :end], values[:, :end], types, mask[:, own, :end], threads=2)
        np.testing.assert_array_equal(found, together[:, own])
    both = [np.concatenate([np.flip(x), x]) for x in (queries, keys, values, mask)]
    np.testing.assert_array_equal(attend(*both[:3], types, both[3])[0][1:], together)


@pytest.mark.parametrize("cache", CacheType)
def test_a_prompt_has_the_same_bits_however_it_is_cut(attend, cache):
    queries, keys, values, types, mask = causal_operands(70, 11, 2, cache)
    whole, _ = attend(queries, keys, values, types, mask)
    for own in (slice(69, 70), slice(50, 55), slice(3, 20), slice(30, 70)):
        found, _ = attend(queries[:, own], keys, values, types, mask[:, own], is_prompt=True)
        np.testing.assert_array_equal(found, whole[:, own])


@pytest.mark.parametrize("cache", CacheType)
@pytest.mark.parametrize("sharing", [1, 2, 3, 4])
def test_every_schedule_gives_the_same_bits(attend, sharing, cache):
    first, *others = (attend(*causal_operands(1, 100, sharing, cache), schedule=x)[0] for x in AttentionSchedule.all())
    np.testing.assert_array_equal(others, [first] * len(others))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("cache", CacheType)
def test_nan_in_a_query_shows(attend, cache):
    queries, *rest = causal_operands(1, 9, 1, cache)
    queries[0, 0, 1, 40] = np.nan
    found, _ = attend(queries, *rest)
    assert np.isfinite(found[0, 0, 0]).all() and np.isnan(found[0, 0, 1]).all()


@ALONE_AND_IN_TILES
def test_huge_logits(attend, tokens):
    np.testing.assert_allclose(*attend(*operands(tokens), scale=1e4), atol=1e-5)


@ALONE_AND_IN_TILES
@pytest.mark.parametrize("cache", ["keys", "values"])
def test_nan_in_the_cache_shows_unless_it_is_hidden(attend, tolerance, cache, tokens):
    queries, keys, values, types = operands(tokens)
    (keys if cache == "keys" else values)[0, 41, 1] = np.nan
    found, _ = attend(queries, keys, values, types)
    assert np.isfinite(found[0, :, :3]).all() and np.isnan(found[0, :, 3:]).all()
    mask = np.zeros((1, tokens, 600), "f2")
    mask[0, ::2, 41] = -np.inf
    found, expected = attend(queries, keys, values, types, mask)
    np.testing.assert_allclose(found[0, ::2], expected[0, ::2], atol=tolerance / 2)
    assert np.isnan(found[0, 1::2, 3:]).all()


@pytest.mark.parametrize(
    "stage", [Stage.MIX, Stage.CAP, Stage.WEIGH, Stage.WIDEN, "wide_tiles", "narrow_tiles"], ids=str
)
def test_a_wrong_kernel_is_refused(isa_and_device, stage, tmp_path):
    isa, device = isa_and_device
    of_rows = [x for x in attention_kernels([default_attention(isa)]) if x.stage is stage and x.queries < 4]
    wrong = (of_rows or tile_kernels(isa)[stage])[-1]
    (tmp_path / "planted.c").write_text(f"void {symbol_of(isa, wrong)}(void) {{}}")
    linked = [path for path in graph_objects(isa, tmp_path) if path != objects.generated_object(isa, wrong)]
    linked.append(compile_c(tmp_path / "planted.c", tmp_path / "planted.o", toolchain.static_target(isa), "-c"))
    outcome = device.run(Command([str(link(isa, tmp_path, linked))], 300))
    assert outcome.status == 1 and "wrong kernel: attention of" in outcome.text
