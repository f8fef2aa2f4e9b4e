"""A checkpoint's tokenizer in transformers, by the rules that it was saved with."""

import json
import tempfile
from pathlib import Path
from typing import Any

from tmac_py.base.errors import InputError
from tmac_py.base.files import check_downloaded, read_json, read_text

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")  # best first
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_TEXTS = ("merges.txt", "chat_template.jinja", "additional_chat_templates/*.jinja")
_COPY = "Copy the tokenizer's files there from the base model"


def vocabulary_file(folder: Path) -> Path | None:
    return next((folder / name for name in _VOCABULARIES if (folder / name).is_file()), None)


def _copy_plainly(vocabulary: Path, copy: Path) -> None:
    """transformers reads only plain UTF-8, and a user may have saved the files in another way."""
    folder = vocabulary.parent
    for file in filter(Path.is_file, [vocabulary, *(folder / name for name in _SETTINGS)]):
        check_downloaded(file)
        (copy / file.name).write_bytes(
            json.dumps(read_json(file)).encode() if file.suffix == ".json" else file.read_bytes()
        )
    for file in (file for pattern in _TEXTS for file in folder.glob(pattern)):
        (target := copy / file.relative_to(folder)).parent.mkdir(exist_ok=True)
        target.write_text(read_text(file, 64), encoding="utf-8")


def _load(classes: Any, copy: Path, vocabulary: str, model_type: str) -> Any:
    """AutoTokenizer would pick a class by the model's name, and replace the saved rules with that class's."""
    stated = read_json(copy / _SETTINGS[0]) if (copy / _SETTINGS[0]).is_file() else {}
    if vocabulary == "tokenizer.json":
        return classes.PreTrainedTokenizerFast.from_pretrained(copy)
    if vocabulary == "tokenizer.model":
        return classes.LlamaTokenizer.from_pretrained(copy, add_bos_token=stated.get("add_bos_token", True))
    is_qwen = str(stated.get("tokenizer_class", model_type)).lower().startswith("qwen")
    return (classes.Qwen2Tokenizer if is_qwen else classes.GPT2Tokenizer).from_pretrained(copy)


def load_tokenizer(folder: Path, model_type: str = "") -> Any:
    import transformers

    if not (vocabulary := vocabulary_file(folder)):
        raise InputError(f"{folder} has no tokenizer", _COPY)
    with tempfile.TemporaryDirectory(prefix="tmac-") as copy:
        _copy_plainly(vocabulary, Path(copy))
        try:
            tokenizer = _load(transformers, Path(copy), vocabulary.name, model_type)
        except Exception as error:  # each kind of tokenizer fails in its own way
            reason = " ".join(f"{type(error).__name__} {error}".replace(copy, str(folder)).split())[:200]
            raise InputError(f"{folder} has no tokenizer that transformers can load ({reason})", _COPY) from None
    if not tokenizer.chat_template and (folder / "chat_template.json").is_file():
        tokenizer.chat_template = read_json(folder / "chat_template.json").get("chat_template")
    return tokenizer
