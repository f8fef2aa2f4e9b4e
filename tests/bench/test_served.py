"""`tmac bench --served`."""

import json
import shutil

import pytest

from tests.support import require, tmac, tmac_error
from tests.support.logits import with_chat_template
from tests.support.serving import naming
from tmac_py.bench.served_results import row_of
from tmac_py.bench.server_load import RoundResult, rate_of
from tmac_py.llama_run.client import Reply


def test_clients_count_only_while_all_of_them_are_answered():
    early, late = Reply("", 0, [1, 2, 3, 4, 5, 6]), Reply("", 0, [4, 4.5, 5, 5.5, 6, 6.5, 7])
    assert rate_of([early]) == 1 and rate_of([late]) == 2 and rate_of([early, late]) == 3
    assert (
        rate_of([Reply("", 0, [1])])
        is rate_of([early, Reply("", 0, [])])
        is rate_of([early, Reply("", 0, [8, 9])])
        is None
    )


def test_the_peer_is_at_its_best_flags_for_each_figure():
    ours = [RoundResult(1, 30, 60, 20), RoundResult(2, 15, 30, 10)]
    stock = {
        "a": [RoundResult(3, 10, None), RoundResult(6, 5, None)],
        "b": [RoundResult(4, 20, 40), RoundResult(8, 10, 20)],
        "lost": [RoundResult(5, 19, 1)],
    }
    first, one, four = (row_of("chat", x, ours, stock) for x in ("first_token_seconds", "one_client", "four_clients"))
    assert (first.stock_flags, first.speedup, first.stock) == ("a", 3, 4.5)
    assert (one.stock_flags, one.speedup, one.over_no_speculation) == ("b", 1.5, 1.5)
    assert (four.stock_flags, four.tmac) == ("b", 45) and row_of("chat", "one_client", ours, {}).speedup is None


@pytest.mark.slow
@pytest.mark.conda
@pytest.mark.parametrize("size", ["tiny", pytest.param("real", marks=pytest.mark.release)])  # which takes ten minutes
def test_beside_another_projects_server(size, tiny, tmp_path, request):
    require("llama-server")
    if size == "real":
        model = request.getfixturevalue("real_q4_0")
    else:
        chat = with_chat_template(tiny, tmp_path / "chat.gguf")
        tmac("export", chat, "-o", model := tmp_path / "stock.gguf", "--without", "q2_0")
    flags = ["--served", "--rounds", 1, "--minutes", 0.05, "--llama-server", shutil.which("llama-server"), "--json"]
    found = json.loads(tmac("bench", model, *flags).stdout)
    assert {row["text"] for row in found["rows"]} == {"chat", "code", "document"} and len(found["rows"]) == 9
    assert all(row["tmac"] > 0 < row["stock"] and row["speedup"] > 0 for row in found["rows"])
    assert [x["server"] for x in found["endurance"]] == ["tmac", "stock"] and not found["emulated"]
    assert not naming(f"-m {model}")


def test_int_n_has_no_peer(tiny, tmp_path):
    result = tmac("bench", with_chat_template(tiny, tmp_path / "chat.gguf"), "--served", "--rounds", 1)
    assert "has no peer" in result.stderr and "four clients" in result.stdout and "Measured on" in result.stdout


def test_a_server_that_cannot_start_is_diagnosed(real_q4_0, tmp_path):
    (peer := tmp_path / "server").write_text('#!/bin/sh\n[ "$1" = --help ] || kill -SEGV $$\n')
    peer.chmod(0o755)
    assert "llama-server" in tmac_error("bench", real_q4_0, "--served", "--llama-server", peer, status=1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["llama-3.2-1b", "--served"], "cannot answer"),
        (["--minutes", 2], "Add --served"),
        (["--served", "--whole-model"], "has its own work"),
    ],
)
def test_mistakes(flags, words):
    assert words in tmac_error("bench", *flags)
