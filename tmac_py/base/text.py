"""Text that came from a device or a file, made safe to show."""

import re


def printable(text: str) -> str:
    """Spells out control codes, which XML forbids and a terminal would obey."""
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], text)


def capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]
