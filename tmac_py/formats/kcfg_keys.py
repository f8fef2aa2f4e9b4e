"""The keys of tmac's sections of a kcfg.

Any key may be a note, except one that is nearly a setting, or a setting in a section where it would do nothing.
kernels/runtime/kcfg_keys.c has the same rules, since an app reads a kcfg without Python, and Python without a compiler.
tests/formats/test_both_readers.py compares the two.
"""

import re

from tmac_py.values.block_types import GGML_TYPES, GRID_TYPES

_SUBJECTS = ("attention", "f32", "f16", "bf16", *map(str.lower, GGML_TYPES | GRID_TYPES))
_DEVICE_KEYS = ("version", "table_bits", "cpus", "threads", "kernels")
_CORE_KEYS = ("isa", "decode", "prefill", "panels", "attention")


def _is_within_edits(text: bytes, word: bytes, edits: int) -> bool:
    """Whether so many changed, added, dropped or swapped letters make the text the word."""
    while text and text[:1] == word[:1]:
        text, word = text[1:], word[1:]
    if not (text and word):
        return len(text) + len(word) <= edits
    rests = [(1, 1), (1, 0), (0, 1), *([(2, 2)] if len(text) > 1 and text[:2] == word[1::-1] else [])]
    return edits > 0 and any(_is_within_edits(text[own:], word[theirs:], edits - 1) for own, theirs in rests)


def _resembles(text: str, ends: str, word: str) -> bool:
    """Up to the first of the characters `ends`."""
    return _is_within_edits(re.split(f"[{ends}]", text)[0].encode(), word.encode(), 2 if len(word) > 4 else 1)


def _is_a_setting(section: str, key: str) -> bool:
    if section == "tmac":
        return key in (*_DEVICE_KEYS, *(f"kernels.{subject}" for subject in _SUBJECTS))
    return section.startswith("tmac.core.") and bool(
        re.match(r"isa$|cpus$|panels$|attention$|kernels\.m[0-9]|decode\.|prefill\.", key)
    )


def correction(section: str, key: str) -> str | None:
    """The fix, if the key or its section is mistaken."""
    if section != "tmac" and not section.startswith("tmac.core.") and _resembles(section, "._ ", "tmac"):
        return "Name the section [tmac], or [tmac.core.ID] for a type of core"
    if not section.startswith(("tmac", "qgemm_lut_")) or _is_a_setting(section, key):
        return None
    for word in (*_DEVICE_KEYS, *_CORE_KEYS):
        if _resembles(key, ".", word) or _resembles(key, "._ -", word):
            if word == "kernels":
                return "Write kernels, kernels.attention or a type as in kernels.q4_0, in [tmac]"
            return f"Write {word}, in {'[tmac]' if word in _DEVICE_KEYS else 'a [tmac.core.ID] section'}"
    return None
