"""Checks of the numbers that callers pass."""

from tmac_py.base.errors import InputError


def check_count(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
        raise InputError(f"{name} is {value!r}", f"Give a whole number from {least} to {most}")
