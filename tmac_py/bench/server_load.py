"""What `tmac bench --served` asks of one running server, and the figures that come of it."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from tmac_py.base.resources import MODELS, read_toml
from tmac_py.llama_run.client import Client, ContextTooShort, Reply

NO_DRAFTS = {"speculative.n_max": 0}
_WINDOW_SECONDS = 60


def requests() -> dict[str, list[str]]:
    """The prompts, by the kind of text. A kind has one prompt for each of the concurrent clients."""
    return read_toml(MODELS / "served.toml")


@dataclass(frozen=True, slots=True)
class RoundResult:
    """One server's figures in one round, for one kind of text. Rates are tokens/s, or None for too short an answer."""

    first_token_seconds: float | None
    one_client: float | None
    four_clients: float | None
    without_speculation: float | None = None


def rate_of(replies: Sequence[Reply]) -> float | None:
    """The replies' total tokens/s, from when the last has begun until the first has ended."""
    if not all(reply.arrivals for reply in replies):
        return None
    start, end = max(reply.arrivals[0] for reply in replies), min(reply.arrivals[-1] for reply in replies)
    tokens = sum(start < arrival <= end for reply in replies for arrival in reply.arrivals)
    return tokens / (end - start) if tokens else None


def _warm_up(client: Client) -> None:
    """Brings the weights into memory."""
    client.chat("Hello", {"max_tokens": 2})


def _measure_text(client: Client, prompts: Sequence[str], number: int, tokens: int, is_ours: bool) -> RoundResult:
    """The sampling is the server's own. With one seed, it gives the same text with drafts and without."""
    prompt, settings = prompts[number % len(prompts)], {"max_tokens": tokens, "seed": number}
    alone = client.chat(prompt, settings)
    plain = rate_of([client.chat(prompt, settings | NO_DRAFTS)]) if is_ours else None
    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(client.chat, prompts, [settings | {"max_tokens": tokens // 2}] * len(prompts)))
    return RoundResult(alone.first_token_seconds, rate_of([alone]), rate_of(together), plain)


def measure_round(
    client: Client, kinds: Iterable[str], number: int, tokens: int, is_ours: bool
) -> dict[str, RoundResult]:
    """Leaves out the kinds of text that do not fit in the model's context."""
    results: dict[str, RoundResult] = {}
    for kind in kinds:
        with suppress(ContextTooShort):
            if not results:
                _warm_up(client)
            results[kind] = _measure_text(client, requests()[kind], number, tokens, is_ours)
    return results


def first_and_last_rates(client: Client, minutes: float, tokens: int) -> tuple[float, float]:
    """The tokens/s of one client that never pauses, in the first minute and the last, or in the halves of a short run.
    One request is repeated, so that only the device changes."""
    _warm_up(client)
    start, arrivals = time.perf_counter(), list[float]()
    end, window = start + 60 * minutes, min(_WINDOW_SECONDS, 30 * minutes)
    while time.perf_counter() < end:
        arrivals += client.chat(requests()["chat"][0], {"max_tokens": tokens, "seed": 0}).arrivals
    first, last = (sum(since < x <= since + window for x in arrivals) / window for since in (start, end - window))
    return first, last
