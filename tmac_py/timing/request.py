"""How decoding and prefill are weighed, where one choice has to serve both."""

_PROMPT_TOKENS, _ANSWER_TOKENS = 256, 128


def request_cost(decode: float, prefill: float) -> float:
    """Of a usual request, from the costs of one token."""
    return _ANSWER_TOKENS * decode + _PROMPT_TOKENS * prefill
