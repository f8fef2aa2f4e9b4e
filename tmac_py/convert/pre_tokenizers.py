"""llama.cpp's name for the way in which a byte-level tokenizer splits text before it merges."""

from typing import Any

_CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"


def _by_words(digits: str) -> str:
    return rf"{_CONTRACTIONS}|{_LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


_NAMES = {
    (_GPT_2,): ("gpt-2", "gpt-2"),
    (_DIGIT, _GPT_2): ("smollm", "smollm"),
    (_by_words(_THREE_DIGITS),): ("dbrx", "llama-bpe"),
    (_by_words(_DIGIT),): ("qwen2", "qwen2"),
    (_by_case("", _DIGIT),): ("tekken", "tekken"),
    (_by_case(f"{_CONTRACTIONS}?", _THREE_DIGITS),): ("gpt-4o", "gpt-4o"),
}
"""By the patterns, in order. The second name is for a tokenizer that takes a whole word without merging if it can."""


def steps_of(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A pre-tokenizer or a normalizer of tokenizer.json, with its sequences opened out."""
    if stage and stage["type"] == "Sequence":
        return [step for part in stage.get("pretokenizers", stage.get("normalizers", [])) for step in steps_of(part)]
    return [stage] if stage else []


def _patterns(step: dict[str, Any]) -> list[str]:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return [_GPT_2] if step.get("use_regex", True) else []
        case {"type": "Digits", "individual_digits": True}:
            return [_DIGIT]
        case {"type": "Split", "behavior": "Isolated"} | {"type": "Split", "behavior": "Removed", "invert": True}:
            return [step["pattern"].get("Regex", "").replace("\r", r"\r").replace("\n", r"\n")]
    return [step["type"]]


def pre_tokenizer_name(rules: dict[str, Any]) -> str | None:
    """`rules` is the content of a tokenizer.json."""
    names = _NAMES.get(tuple(pattern for step in steps_of(rules["pre_tokenizer"]) for pattern in _patterns(step)))
    return names[bool(rules["model"].get("ignore_merges"))] if names else None
