"""Finds degenerate output, in which a word or a character comes over and over."""

import re

import numpy as np

_PERIODS = range(13, 25)  # every shorter period has a multiple here
_WORDS = 4  # of 8 bytes, that must repeat
_CANDIDATES = 64
_WINDOW = 400
_REPEAT = re.compile(r"(.{1,24}?)\1{7,}")
_NOT_OUTPUT = re.compile(rb"\$ |llama_model_loader|print_info|print_meta|prompt[:=]|0x[0-9a-f]{4}")
_MARKS = b"!" * 16, b"?" * 16, b"@" * 16  # low token ids, which NaN logits choose; rules and dots are no such sign


def _is_output(text: bytes, at: int) -> bool:
    start = text.rfind(b"\n", 0, at) + 1
    return not _NOT_OUTPUT.search(text, max(start, at - 4096), at)


def _repeats_a_word(window: bytes) -> bool:
    units = (found[1] for found in _REPEAT.finditer(window.decode(errors="ignore")) if len(found[0]) >= 32)
    return any(any(map(str.isalpha, unit)) and unit not in "fF" for unit in units)


def find_repeat(text: bytes, harmless: set[int]) -> int | None:
    """An offset within the first one. `harmless` remembers the runs, such as rules of dashes, already dismissed."""
    found = [at for mark in _MARKS if (at := text.find(mark)) >= 0 and _is_output(text, at)]
    data = np.frombuffer(text, np.uint8)
    for period in _PERIODS if len(data) > 64 else ():
        count = (len(data) - period) // 8
        words = data[: 8 * count].view("<u8")
        is_same = words == data[period:][: 8 * count].view("<u8")
        is_run = np.logical_and.reduce([is_same[shift : count - _WORDS + 1 + shift] for shift in range(_WORDS)])
        starts = np.flatnonzero(np.diff(is_run, prepend=False) & is_run)
        keys, firsts = np.unique(words[starts], return_index=True)
        fresh = sorted(
            (int(starts[i]) * 8, int(key)) for key, i in zip(keys, firsts, strict=True) if key not in harmless
        )
        for at, key in fresh[:_CANDIDATES]:
            if _repeats_a_word(text[max(0, at - 8) : at + _WINDOW]) and _is_output(text, at):
                found.append(at)
                break
            if len(harmless) < 1 << 16:
                harmless.add(key)
    return min(found, default=None)
