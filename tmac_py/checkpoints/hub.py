"""Finds a checkpoint's folder, downloading it if it is a hub id."""

import re
from pathlib import Path

from tmac_py.errors import InputError
from tmac_py.presets import presets

_WANTED = ["*.json", "*.safetensors", "*.jinja", "tokenizer.model", "merges.txt"]
_UNWANTED = ["*/*", "consolidated*", "optimizer*"]  # other exports of the same weights, and training's state


def checkpoint_folder(model: str | Path) -> Path:
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(f"{path} is a file, not a checkpoint", "Give the folder that holds config.json")
    if preset := presets().get(str(model)):
        example = f", such as {preset['hub']}" if "hub" in preset else ""
        raise InputError(f"{model} is a preset, which has shapes but no weights", f"Give a checkpoint{example}")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(model), re.ASCII) or path.suffix == ".gguf":
        raise InputError(
            f"{model} does not exist", "Give a checkpoint folder, a GGUF file or a hub id such as OWNER/NAME"
        )

    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(str(model), allow_patterns=_WANTED, ignore_patterns=_UNWANTED))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(str(model), allow_patterns=["*.bin", "*.pt"], ignore_patterns=_UNWANTED)
        return folder
    except Exception as error:  # the client raises its HTTP library's errors too
        raise InputError(
            f"{model} is no folder here, and the hub did not serve it ({str(error).strip().splitlines()[0]})",
            "Check the name and the network; a gated model needs `hf auth login`",
        ) from None
