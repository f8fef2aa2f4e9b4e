import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from tests.support.weights import random_weight
from tmac_py import QuantizedWeight, TmacError, matmul, reference
from tmac_py.bindings.matmul import repacked_weight
from tmac_py.codegen.default_table import default_remainder
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Host
from tmac_py.formats.kcfg import Kcfg
from tmac_py.values.isa import best_isa
from tmac_py.values.layout import Layout
from tmac_py.values.weights import spec_of

RNG = np.random.default_rng(0)
WEIGHT, X = random_weight(RNG, 256, 256, 2, 128), RNG.standard_normal((9, 256), np.float32)


def test_a_layer_of_a_7b_model():
    weight, x = random_weight(RNG, 4096, 11008, 2, 128), RNG.standard_normal((5, 11008), np.float32)
    assert reference.nmse(matmul(x, weight), reference.fast_dequantized_matmul(x, weight)) <= 2e-4


@pytest.mark.parametrize(("rows", "cols"), [(1, 64), (37, 100), (32001, 64)])
@pytest.mark.parametrize("tokens", [(), (0,), (40,), (8, 5)])
def test_any_rows_and_any_leading_axes(rows, cols, tokens):
    weight, x = random_weight(RNG, rows, cols, 2, cols), RNG.standard_normal((*tokens, cols))
    y = matmul(x, weight)
    assert y.shape == (*tokens, rows) and y.dtype == np.float32
    np.testing.assert_allclose(y, reference.dequantized_matmul(x, weight), atol=0.02)


def test_neither_threads_nor_small_batches_nor_memory_order_change_a_bit():
    expected = matmul(X, WEIGHT, threads=1)
    np.testing.assert_array_equal([matmul(row, WEIGHT) for row in X[:3]], matmul(X[:3], WEIGHT))
    np.testing.assert_array_equal(matmul(np.asfortranarray(X), WEIGHT), expected)
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(lambda threads: matmul(X, WEIGHT, threads=threads), [2, 3, 5, 1] * 10):
            np.testing.assert_array_equal(y, expected)


def test_kept_tables_never_outlive_their_input():
    x, others = X[0].copy(), [random_weight(RNG, 32, 256, 2, size) for size in (128, 32, 128)]
    for change in (0, 0, 255, 100):
        x[change] += 5 * bool(change)
        for weight in (WEIGHT, *others):
            assert reference.nmse(matmul(x, weight, threads=2), reference.table_matmul(x, weight)) < 2e-6
        matmul(X, WEIGHT)


def _on_two_threads():
    return matmul(X, WEIGHT, threads=2)


def test_works_in_a_forked_child():
    expected = _on_two_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(_on_two_threads).get(120), expected)


def test_a_weight_cannot_change_behind_its_repacked_copy():
    codes = np.zeros((8, 32), np.uint8)
    weight = QuantizedWeight(codes, np.ones((8, 1)), None, bits=2)
    codes[:] = 3
    assert not weight.codes.any()
    with pytest.raises(ValueError, match="read-only"):
        weight.codes[0, 0] = 1


def test_honours_a_kcfg(tmp_path, monkeypatch):
    isa, spec, path = host_isa(), spec_of(WEIGHT), tmp_path / "kcfg.ini"
    chosen = {"decode": replace(default_remainder(isa), rows=4 * default_remainder(isa).rows, unroll=1, prefetch=192)}
    chosen["prefill"] = replace(chosen["decode"], tokens=2)
    section = {"isa": isa.name} | {f"{phase}.{spec.name}": str(schedule) for phase, schedule in chosen.items()}
    cores = {f"tmac.core.{core_id}": section for core_id in Host().description.cpu.core_types}
    path.write_text(Kcfg(Kcfg.of_layouts([Layout.default(spec)]).sections | cores).text())
    expected = [matmul(row, WEIGHT) for row in X]
    monkeypatch.setenv("TMAC_KCFG_FILE", str(path))
    np.testing.assert_array_equal(matmul(X, WEIGHT), expected)
    for phase, schedule in chosen.items():
        assert f"{phase}.{spec.name} with {schedule} (tuned)" in repacked_weight(WEIGHT, None).report()
    with pytest.raises(TmacError, match="does not exist"):
        matmul(X, WEIGHT, kcfg=tmp_path / "absent.ini")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: matmul(X[:, :255], WEIGHT), "has 256 columns"),
        (lambda: matmul(WEIGHT, X), "Give a QuantizedWeight"),
        (lambda: matmul(X, WEIGHT, threads=0), "threads is 0"),
        (lambda: matmul(X, random_weight(RNG, 8, 256, 2, 16)), "Missing kernel: groups of 16"),
        (lambda: QuantizedWeight(np.full((2, 4), -1), np.ones((2, 1)), None, 2), "span -1"),
        (lambda: QuantizedWeight(np.ones((2, 4)), np.ones((2, 1)), None, 2), "Give integers"),
        (lambda: QuantizedWeight(np.ones((2, 4), int), np.ones((2, 3)), None, 2), "scales have shape"),
        (lambda: best_isa("x86_64", {"sse4_2", "avx"}), "this CPU lacks avx2"),
        (lambda: best_isa("armv7l", {"neon"}), "this CPU is armv7l"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises(TmacError, match=words):
        call()
