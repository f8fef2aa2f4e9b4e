"""What batches and long contexts cost through the server, what drafts gain, and whether anything changes an answer.

python -m benchmarks.served batches|depth|drafts|answers MODEL [--threads N]

MODEL is a GGUF, or for the first two a preset, which is given a vocabulary.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tests.support.hosts import with_vocabulary
from tmac_py.bench.products import push_program, time_reading
from tmac_py.bench.served import our_server
from tmac_py.bench.server_load import NO_DRAFTS, requests
from tmac_py.bench.settings import bench_settings
from tmac_py.bench.synthetic import preset_model
from tmac_py.convert.options import PackOptions
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama_run.flags import Flags
from tmac_py.model.presets import Preset, presets

ROUNDS = 9


def tokens(seed, count):
    return np.random.default_rng(seed).integers(300, 30000, count).tolist()


def step_seconds(client, prompts, count):
    """The median time between a client's tokens, with one client for each prompt."""

    def ask(slot):
        body = {"prompt": prompts[slot], "n_predict": count, "ignore_eos": True, "id_slot": slot, "temperature": 0}
        with client.response("/completion", body | NO_DRAFTS | {"stream": True}) as response:
            return [time.perf_counter() for line in response if line.startswith(b"data: ")][:-1]

    with ThreadPoolExecutor(len(prompts)) as pool:
        arrivals, *_ = pool.map(ask, range(len(prompts)))
    return statistics.median(np.diff(arrivals))


def batches(settings, model):
    def work(client):
        prompts = [tokens(seed, 16) for seed in range(8)]
        return [[step_seconds(client, prompts[:count], 24) for count in (1, 2, 4, 8)] for _ in range(ROUNDS)]

    times = np.array(our_server(settings, model, flags=Flags(passed_on=["-np", "8"], context=512)).run(work))
    print(
        f"one token: {np.median(times[:, 0]) * 1000:.1f} ms; 2, 4 and 8:",
        np.median(times / times[:, :1], 0)[1:].round(2),
    )


def depth(settings, model):
    """Both caches' servers are up together, and alternate with plain reading. All cores read the prompts."""
    spec, whole = model.products[0].spec, bench_settings("host", None, None, None, None)
    reader, threads = push_program(settings, [spec]), len(settings.cpus)

    def server(cache):
        flags = ["-np", "1", "-t", str(threads), "-tb", str(len(whole.cpus)), "-ctk", cache, "-ctv", cache]
        return our_server(whole, model, flags=Flags(context=8192, passed_on=flags))

    def work(f16, q8_0):
        for length in (2048, 8000):
            rounds = []
            for _ in range(ROUNDS):
                first, second = (step_seconds(x, [tokens(0, 8000)[:length]], 8) for x in (f16, q8_0))
                again, read = step_seconds(f16, [tokens(0, 8000)[:length]], 8), time_reading(settings, reader, spec)
                nbytes = model.streamed_bytes() + model.memory_bytes(length) - model.memory_bytes(0)
                rounds.append(
                    [1 / again, nbytes / again / (1e9 * read.nbytes / read.median), (first + again) / 2 / second]
                )
            rate, share, gain = np.median(rounds, axis=0)
            print(f"after {length}: {rate:.1f} tokens/s, {share:.0%} of bandwidth; a Q8_0 cache is {gain:.2f}x as fast")

    server("f16").run(lambda f16: server("q8_0").run(lambda q8_0: work(f16, q8_0)))


def drafts(settings, model):
    """Every request of `tmac bench --served`, with two seeds: with drafts, twice without, and with them again."""

    def gain(client, prompt, seed):
        body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 160, "seed": seed}
        timings = [client.post("/v1/chat/completions", body | x)["timings"] for x in ({}, NO_DRAFTS, NO_DRAFTS, {})]
        first, plain, again, last = (x["predicted_ms"] for x in timings)
        counts = [
            timings[0].get(key, 0) + timings[3].get(key, 0) for key in ("predicted_n", "draft_n", "draft_n_accepted")
        ]
        return (plain + again) / (first + last), *counts

    def work(client):
        for kind, prompts in requests().items():
            gains, *counts = np.array([gain(client, prompt, seed) for prompt in prompts for seed in (0, 1)]).T
            generated, drafted, accepted = (int(x.sum()) for x in counts)
            print(f"{kind}: {np.median(gains):.2f}x, of {gains.round(2)}")
            print(f"  {accepted} of {drafted} drafted tokens were right, in {generated} tokens")

    our_server(settings, model).run(work)


def answers(settings, model):
    """Three other clients come, after an answer's first, third and fifth token."""
    subjects = "rain bridges chess bees coffee sleep maps glass trains salt music ice tea"
    forms = ["Tell me about {0}.", "Write five lines that each begin with 'I like {0} because'.", "Is {0} a verb? Why?"]
    short = [form.format(x) for x in subjects.split() for form in forms]
    prompts = [*(x for kind in requests().values() for x in kind), *short][:50]
    greedy = {"temperature": 0, "max_tokens": 48}

    def answer(client, index, settings, arrivals):
        body = {"messages": [{"role": "user", "content": prompts[index]}], "stream": True} | greedy | settings
        pieces, others = [], []
        with ThreadPoolExecutor(3) as pool, client.response("/v1/chat/completions", body) as response:
            for line in (line for line in response if line.startswith(b"data: {")):
                pieces += filter(None, (x["delta"].get("content") for x in json.loads(line[6:])["choices"]))
                if len(others) < sum(len(pieces) >= x for x in arrivals):
                    prompt = short[(index + 11 * len(others) + 1) % len(short)]
                    others.append(pool.submit(client.chat, prompt, greedy | settings | {"max_tokens": 12}))
        assert len([x.result() for x in others]) == len(arrivals), "The answer ended before the others came"
        return pieces

    def work(client):
        ways = {
            "plain": (NO_DRAFTS, ()),
            "with drafts": ({}, ()),
            "with others": (NO_DRAFTS, (1, 3, 5)),
            "with both": ({}, (1, 3, 5)),
        }
        found = {way: [answer(client, index, *how) for index in range(len(prompts))] for way, how in ways.items()}
        plain = found.pop("plain")
        return {way: sum(map(list.__eq__, answers, plain)) for way, answers in found.items()}

    print("the same tokens, of", len(prompts), json.dumps(our_server(settings, model).run(work)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("work", choices=["batches", "depth", "drafts", "answers"])
    parser.add_argument("model")
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(given.model)
        if given.model in presets():
            path = with_vocabulary(preset_model(Preset(given.model), PackOptions()), Path(scratch, "model.gguf"))
        globals()[given.work](bench_settings("host", None, None, given.threads, None), open_gguf(path))
