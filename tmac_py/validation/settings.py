"""What to validate. The command line and the pytest plugin share these names and defaults."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str
    device: str = "host"
    prompt: str = "Explain in a few sentences why the sky is blue."
    raw: bool = False
    tokens: int = 32
    bits: int | None = None
    group_size: int | None = None
    rounding: str | None = None
    kcfg: Path | None = None
    threads: int | None = None
    timeout: float = 600
    runner: str = "llama"
    program: Path | None = None
    arguments: Sequence[str] = ()
    expect_backend: str | None = None
    soc: str | None = None
    lib_dirs: Sequence[Path] = ()
    llama_src: Path | None = None
    output: Path | None = None
    source: str | Path | None = None
