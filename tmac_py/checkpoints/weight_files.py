"""Which files of a folder hold the weights."""

import re
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.files import first_bytes, read_json

DOWNLOAD = "Download the checkpoint again (in a git clone, run `git lfs pull`)"
_SUFFIXES = (".safetensors", ".bin", ".pt")  # best first
_NOT_WEIGHTS = re.compile(r"\.|training_args|optimizer|scheduler|scaler|rng_state|adapter_model")
_BESIDE_WEIGHTS = re.compile(
    r".*(config|index)\.json|README\.md"
    r"|(tokenizer|special_tokens_map|added_tokens|vocab|merges|chat_template)\.(json|model|txt|jinja)"
)
_SHARD = re.compile(r"-\d{5}-of-(\d{5})$")


def is_weight_file(path: Path) -> bool:
    return path.suffix in _SUFFIXES and path.is_file() and first_bytes(path, 4) != b"GGUF"


def files_read_from(folder: Path) -> list[Path]:
    """All that may be part of the checkpoint in a folder."""
    return [path for path in folder.iterdir() if _BESIDE_WEIGHTS.fullmatch(path.name) or is_weight_file(path)]


def _base(path: Path) -> str:
    return _SHARD.sub("", path.stem)


def _rank(base: str, stated: object) -> int:
    """A quantizer may save beside the float model that it started from."""
    tests = [base == stated, base.startswith("gptq_model"), base == "model", base == "pytorch_model", True]
    return tests.index(True)


def _adapter(folder: Path) -> InputError:
    config = folder / "adapter_config.json"
    base = (read_json(config) if config.is_file() else {}).get("base_model_name_or_path") or "its base model"
    return InputError(
        f"{folder} is a LoRA adapter, not a whole model",
        f"Merge it into {base}, as with peft's merge_and_unload, and give the result",
    )


def _only_base(folder: Path, stated: object) -> tuple[str, str]:
    named = [Path(path.name.removesuffix(".index.json")) for path in folder.iterdir()]
    found = {
        (_base(path), path.suffix) for path in named if path.suffix in _SUFFIXES and not _NOT_WEIGHTS.match(path.name)
    }
    if not found and (folder / "adapter_config.json").is_file():
        raise _adapter(folder)
    if not found:
        raise InputError(f"{folder} holds no .safetensors, .bin or .pt file", "Give the folder of a checkpoint")
    ranks = {(base, suffix): (_rank(base, stated), _SUFFIXES.index(suffix)) for base, suffix in found}
    best = sorted(pair for pair, rank in ranks.items() if rank == min(ranks.values()))
    if len(best) > 1:
        names = ", ".join(map("".join, best[:4]))
        raise InputError(f"{folder} holds several sets of weights: {names}", "Give the path of the file that you mean")
    return best[0]


def weight_files(folder: Path, stated_base: object = None, chosen: Path | None = None) -> list[Path]:
    """With `chosen`, that file and its fellow shards."""
    if chosen and chosen.stem == "adapter_model":
        raise _adapter(folder)
    base, suffix = (_base(chosen), chosen.suffix) if chosen else _only_base(folder, stated_base)
    if (index := folder / f"{base}{suffix}.index.json").is_file():
        weight_map = read_json(index).get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise InputError(f"{index} has no weight_map", DOWNLOAD)
        return sorted({folder / Path(str(name)).name for name in weight_map.values()})
    counts = [_SHARD.search(path.stem) for path in folder.glob(f"*{suffix}") if _base(path) == base]
    count = max((int(found[1]) for found in counts if found), default=0)
    return [folder / f"{base}-{n:05}-of-{count:05}{suffix}" for n in range(1, count + 1)] or [
        folder / f"{base}{suffix}"
    ]
