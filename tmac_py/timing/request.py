"""How decoding and prefill are weighed, where one choice has to serve both."""

_PROMPT_TOKENS, _ANSWER_TOKENS = 256, 128


def request_cost(decode: float, prefill: float) -> float:
    """The cost of a typical request, from the cost of one token in each phase."""
    return _ANSWER_TOKENS * decode + _PROMPT_TOKENS * prefill
