"""The command line that a program was run with, as a log or the user gives it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True, slots=True)
class CommandLine:
    words: Sequence[str] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """A command that `adb shell` or ssh was given in quotes is split again."""
        try:
            words = shlex.split(text)
        except ValueError:
            words = text.split()
        is_wrapped = len(words) > 1 and ("shell" in words[:4] or words[0] == "ssh") and " -" in words[-1]
        return cls.parse(words[-1]) if is_wrapped else cls(words)

    def runs(self, program: str) -> bool:
        return any(word.rpartition("/")[2].startswith(program) for word in self.words)

    def option(self, *names: str) -> str | None:
        """The last value given, with any number of dashes, after a space or an equals sign."""
        value = None
        for word, following in zip(self.words, [*self.words[1:], None], strict=False):
            name, equals, attached = word.lstrip("-").partition("=")
            if word.startswith("-") and name in names:
                value = attached if equals else following
        return value
