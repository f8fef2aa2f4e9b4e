"""`from_pretrained` beside the same model in float32. Four of Llama-2-7B's blocks take 6 GB of memory in all."""

import statistics
import time

import pytest
import torch

from benchmarks.large_checkpoint import write_checkpoint
from tmac_py import from_pretrained
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.nn.meta_model import dequantized_linear, filled_model

BLOCKS, TOKENS, ROUNDS = 4, 8, 7


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    write_checkpoint(folder := tmp_path_factory.mktemp("large") / "checkpoint", BLOCKS)
    return from_pretrained(folder), filled_model(Checkpoint(folder), dequantized_linear, torch.float32)


def seconds_to_decode(model):
    """The prompt is one token, so that every step is a step of decoding."""
    start = time.perf_counter()
    model.generate(torch.tensor([[1]]), min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False, pad_token_id=0)
    return time.perf_counter() - start


@pytest.mark.parametrize("threads", [1, 2])
def test_decoding(benchmark, record, models, threads):
    torch.set_num_threads(threads)
    rounds = benchmark.pedantic(lambda: [list(map(seconds_to_decode, models)) for _ in range(1 + ROUNDS)][1:])
    ours, theirs = (round(TOKENS / statistics.median(times), 1) for times in zip(*rounds, strict=True))
    speedup = round(statistics.median(b / a for a, b in rounds), 2)
    record({"threads": threads, "tokens/s": ours, "float32's": theirs, "speedup": speedup})
