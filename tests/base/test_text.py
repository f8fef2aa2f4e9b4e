import io

import pytest

from tmac_py.base.files import read_text
from tmac_py.diagnosis.logs import read_log

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["[tmac]\nname = é語\n", "ab", ""])
def test_text_opens_in_any_unicode_encoding(tmp_path, encoding, text):
    (tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "file", 1) == text


def test_a_comment_in_a_legacy_encoding_does_not_stop_the_rest(tmp_path):
    (tmp_path / "file").write_bytes("# réglé\nbm = 128".encode("cp1252"))
    assert read_text(tmp_path / "file", 1).endswith("\nbm = 128")


@pytest.mark.parametrize("zeros", [0, 1, 2, 4096])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_log_in_any_encoding_and_after_zeros(encoding, zeros):
    log = bytes(zeros) + "loading\ntmac: error: the thing broke. Mend it. [wrong-kernel]\n".encode(encoding)
    (found,) = read_log(io.BytesIO(log), "log").findings()
    assert (found.kind, found.summary, found.causes[0].fix) == ("wrong-kernel", "The thing broke", "Mend it")


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("the kcfg x is for another model. Use its own. [model]", "model"),
        ("the model needs a schedule that this build lacks. Build it in. [missing-kernel]", "missing-kernel"),
        ("a scale is NaN. Pack it again.", "model"),
    ],
)
def test_an_errors_own_kind_outranks_its_words(line, kind):
    assert [found.kind for found in read_log(io.BytesIO(f"tmac: error: {line}".encode()), "").findings()] == [kind]
