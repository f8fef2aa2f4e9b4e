"""The user's environment variables: which reach a program on a device, and a warning about those that do not."""

import os
import warnings
from collections.abc import Collection

LLAMA_OPTIONS = "LLAMA_ARG_"
_WEIGHT_CACHE, _PROFILE = "TMAC_WEIGHT_CACHE", "TMAC_PROFILE"


def warn_of_unused_variables(used: Collection[str] = ()) -> None:
    if names := sorted(x for x in os.environ if x.startswith(LLAMA_OPTIONS) and x not in used and os.environ[x]):
        warnings.warn(
            f"This command sets llama.cpp's options itself, and does not read {', '.join(names)}. `run`, `chat`, "
            "`serve` and `deploy` take llama.cpp's flags after `--`.",
            stacklevel=1,
        )


def for_another_machine() -> dict[str, str]:
    variables = {name: os.environ[name] for name in (_WEIGHT_CACHE, _PROFILE) if os.environ.get(name)}
    if "/" in variables.get(_WEIGHT_CACHE, ""):
        del variables[_WEIGHT_CACHE]
        warnings.warn(f"{_WEIGHT_CACHE} names a folder of this machine, so the device does not use it.", stacklevel=1)
    return variables
