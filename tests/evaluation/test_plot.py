import pytest

from tmac_py import TmacError, research


def row(method, bits, perplexity, size_mib=None):
    return {"method": method, "bits": bits, "perplexity": perplexity, "size_mib": size_mib or 40 * bits, "speedup": 1}


def test_a_ruined_model_is_named_and_does_not_flatten_the_rest():
    rows = [row("rtn", 2, 319401), row("rtn", 3, 60), row("gptq", 3, 25), row("gptq", 2, 50), row("g32", 3, 24, 150)]
    by_size, by_speed = research.plot(rows, 20).axes
    assert by_size.get_ylim()[0] < 20 and 60 < by_size.get_ylim()[1] < 120
    assert by_size.lines[1].get_xydata().tolist() == [[80, 50], [120, 25]]
    assert by_speed.lines[1].get_xydata().tolist() == [[1, 50], [1, 25]]
    ruined, *others = by_size.texts
    assert "rtn, 2 bits" in ruined.get_text() and "319,401" in ruined.get_text()
    assert [(x.get_text(), x.xy) for x in others] == [
        ("3 bits", (120, 60)),
        ("2 bits", (80, 50)),
        ("3 bits", (150, 24)),
    ]


@pytest.mark.parametrize("rows", [[], [{"method": "rtn", "bits": 2}]])
def test_rows_that_lack_a_key(rows):
    with pytest.raises(TmacError, match="size_mib"):
        research.plot(rows)
