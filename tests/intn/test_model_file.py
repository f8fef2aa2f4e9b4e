import struct
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFValue, GGUFValueType
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import shared, tmac
from tests.support.logits import as_t_mac_wrote_it, rewritten, without_witness
from tmac_py import TmacError
from tmac_py.formats.container import PendingTensor, read_container, write_container
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import int_n_bits, open_model
from tmac_py.intn.tensor import unpack_layout


def test_reads_t_macs_file_and_writes_the_same_bytes(tmp_path):
    folder = shared("golden/gguf")
    model, expected = (
        open_model(folder / "tiny.gguf", Kcfg.read(folder / "tiny.kcfg.ini")),
        np.load(folder / "tiny.npz"),
    )
    assert len(model.layouts) == 5
    for info in (info for info in model.container.tensors if info.name in model.layouts):
        parts = unpack_layout(model.read(info), model.layouts[info.name])
        for found, part in zip(parts, ("codes", "scales", "zeros"), strict=True):
            np.testing.assert_array_equal(found, expected.get(f"{info.name}.{part}"))
    write_container(
        tmp_path / "again.gguf", model.container.metadata, list(map(model.unchanged, model.container.tensors)), ""
    )
    assert (tmp_path / "again.gguf").read_bytes() == model.path.read_bytes()


def test_a_file_of_t_macs_needs_its_kcfg_until_it_is_packed_again(tiny, tmp_path):
    old = as_t_mac_wrote_it(tiny, tmp_path / "old.gguf")
    with pytest.raises(TmacError, match="the kcfg that gives its layout is missing"):
        open_model(old)
    tmac("pack", old, "--kcfg", tiny.with_suffix(".kcfg.ini"), "-o", tmp_path / "new.gguf")
    unwitnessed = rewritten(tiny, tmp_path / "expected.gguf", metadata=without_witness)
    assert (tmp_path / "new.gguf").read_bytes() == unwitnessed.read_bytes()


@given(st.floats(0, 0.9999))
def test_a_file_cut_anywhere_is_called_truncated(tiny, share):
    cut, whole = tiny.with_name("cut.gguf"), tiny.read_bytes()
    cut.write_bytes(whole[: int(len(whole) * share**4)])
    with pytest.raises(TmacError, match="is truncated"):
        open_model(cut)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("tmac.format_version", 4, "format version 4"),
        ("tmac.group_size", [128] * 14, "is damaged"),
        ("tmac.bits", [4] * 14, "is damaged"),
        ("tmac.bm", [128], "is damaged"),
    ],
)
def test_refuses_metadata_that_does_not_fit(tiny, tmp_path, key, value, words):
    def change(fields):
        return fields | {key: GGUFValue(value, fields[key].type, fields[key].sub_type)}

    with pytest.raises(TmacError, match=words):
        open_model(rewritten(tiny, tmp_path / "changed.gguf", metadata=change))


@given(st.lists(st.tuples(st.integers(0, 12000), st.sampled_from([0, 1, 0x7F, 0xFF])), min_size=1, max_size=4))
@settings(max_examples=300)
def test_a_damaged_header_opens_or_is_refused_by_name(tiny, damage):
    content, path = bytearray(tiny.read_bytes()), tiny.with_name("damaged.gguf")
    end = read_container(tiny).tensors[0].offset
    for at, value in damage:
        content[(end - 1 - at // 3) % end if at % 3 else at // 3 % 1500] = value
    path.write_bytes(content)
    with suppress(TmacError):
        assert all(layout.nbytes < len(content) for layout in open_model(path).layouts.values())


@pytest.mark.parametrize(
    "header",
    [
        struct.pack("<QQ", 1 << 60, 0),
        struct.pack("<QQQ", 0, 1, 1 << 60),
        struct.pack("<QQQ1sIIQ", 0, 1, 1, b"k", 9, 8, 1 << 27),
        struct.pack("<QQQ1sI", 1, 0, 1, b"t", 1 << 28),
    ],
    ids=["tensors", "key", "strings", "dimensions"],
)
def test_absurd_counts_are_refused_before_anything_is_read(tmp_path, header):
    with (tmp_path / "huge.gguf").open("wb") as file:
        file.write(b"GGUF\3\0\0\0" + header)
        file.truncate(4 << 30)
    tracemalloc.start()
    with pytest.raises(TmacError, match="has a damaged header"):
        read_container(tmp_path / "huge.gguf")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


def test_type_39_is_mxfp4_in_a_stack_of_experts(tmp_path):
    metadata = {
        "general.architecture": GGUFValue("llama", GGUFValueType.STRING),
        "general.file_type": GGUFValue(38, GGUFValueType.UINT32),
    }
    experts = PendingTensor("blk.0.ffn_up_exps.weight", (2, 32, 32), 39, 1088, lambda: [np.zeros(1088, np.uint8)])
    write_container(tmp_path / "moe.gguf", metadata, [experts], "")
    container = read_container(tmp_path / "moe.gguf")
    assert int_n_bits(container, container.tensors[0]) is None


def test_version_1_files_still_open():
    """These files stand for what users have stored. They must never be regenerated."""
    folder = Path(__file__).with_name("version-1")
    kcfg = Kcfg.read(folder / "kcfg.ini")
    model = open_model(folder / "model.gguf", kcfg)
    ((name, layout),) = model.layouts.items()
    assert (name, layout.spec.name, layout.bm, layout.kfactor) == ("blk.0.attn_q.weight", "m32_k64_b2_g32_z1", 64, 8)
    codes, scales, zeros = unpack_layout(model.read(model.container.tensors[0]), layout)
    np.testing.assert_array_equal(codes, np.arange(32 * 64).reshape(32, 64) // 3 % 4)
    np.testing.assert_array_equal(scales, np.arange(64).reshape(32, 2) / 64)
    np.testing.assert_array_equal(zeros, -scales)
    assert "pairs.r8.t1.u1.p512" in tmac("inspect", folder / "kcfg.ini").stdout
