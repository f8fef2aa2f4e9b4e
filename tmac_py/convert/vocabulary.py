"""A tokenizer as GGUF metadata. It is written from the loaded tokenizer, so how that was saved does not matter."""

import json
import re
import warnings
from typing import Any

from gguf import GGUFValue, GGUFValueType, TokenType

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.pre_tokenizers import pre_tokenizer_name, steps_of
from tmac_py.formats.container import Metadata

PRE_TOKENIZER = "tokenizer.ggml.pre"
_NEVER_MERGED = -1e9
_USUAL_PADDING = 1024  # rows; some models round their vocabulary up by a tenth instead
_ENDS_BY_NAME = {"</s>", "<end_of_turn>"} | {
    f"<|{name}|>" for name in ("end", "endoftext", "end_of_text", "eom_id", "eot_id", "im_end")
}
_OTHER_ENDS = ("eom", "eot", "fim_pad", "fim_rep", "fim_sep")  # llama.cpp has no list, but stops at each of these
_STRIPPING_NAME = re.compile("(phi)-?(3)", re.IGNORECASE)
_NOT_STRIPPING = {"<unk>", "<s>", "</s>", "<|endoftext|>"}


def check_fit(checkpoint: Checkpoint, rows: int) -> None:
    tokenizer = checkpoint.tokenizer
    ids = set(tokenizer.get_vocab().values())
    beyond = {index for index in ids if index >= rows}
    if beyond - set(tokenizer.added_tokens_decoder) or rows - len(ids) > max(_USUAL_PADDING, rows // 10):
        raise InputError(
            f"The tokenizer has {len(ids):,} tokens and the embedding {rows:,} rows, so they are of different models",
            "Copy the tokenizer's files from the model that this one was made from",
        )
    if beyond:
        names = ", ".join(map(repr, tokenizer.convert_ids_to_tokens(sorted(beyond)[:4])))
        warnings.warn(f"The embedding has no rows for the added tokens {names}, which are left out.", stacklevel=2)


def _value(value: Any) -> GGUFValue:
    if isinstance(value, list):
        return GGUFValue(value, GGUFValueType.ARRAY, GGUFValueType.get_type(value[0]) if value else None)
    return GGUFValue(value, GGUFValueType.UINT32 if type(value) is int else GGUFValueType.get_type(value))


def _tokens(tokenizer: Any, rules: dict[str, Any], rows: int) -> tuple[list[str], list[int]]:
    texts = {index: text for text, index in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(texts, TokenType.NORMAL)
    if rules["model"].get("byte_fallback"):
        kinds |= {index: TokenType.BYTE for index, text in texts.items() if re.fullmatch("<0x[0-9A-F]{2}>", text)}
    for index, token in tokenizer.added_tokens_decoder.items():
        kind = TokenType.UNKNOWN if token.content == rules["model"].get("unk_token") else TokenType.CONTROL
        texts[index], kinds[index] = token.content, kind if token.special else TokenType.USER_DEFINED
    indices = range(rows)
    return [texts.get(x, f"[PAD{x}]") for x in indices], [int(kinds.get(x, TokenType.UNUSED)) for x in indices]


def _method(rules: dict[str, Any], tokens: list[str]) -> dict[str, Any]:
    """How text is split and merged. The name of a pre-tokenizer that is not recognised is None."""
    model, steps = rules["model"], [*steps_of(rules["normalizer"]), *steps_of(rules["pre_tokenizer"])]
    kinds = {step["type"] for step in steps}
    if model["type"] != "BPE" or not ("ByteLevel" in kinds or model.get("byte_fallback")):
        what = "a BPE with no tokens for bytes" if model["type"] == "BPE" else model["type"]
        raise InputError(
            f"Unsupported checkpoint: its tokenizer is {what}",
            "Use a model whose tokenizer is a byte-level or a SentencePiece BPE",
        )
    if "ByteLevel" in kinds:
        return {"model": "gpt2", "pre": pre_tokenizer_name(rules), "merges": list(map(" ".join, model["merges"]))}
    # llama.cpp merges SentencePiece's tokens by their scores, and transformers by the ranks of the merges.
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(model["merges"])))}
    scores = [-float(ranks[token]) if token in ranks else _NEVER_MERGED for token in tokens]
    has_prefix = "Prepend" in kinds or any(step.get("prepend_scheme", "never") != "never" for step in steps)
    return {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": has_prefix}


def _special_ids(checkpoint: Checkpoint, tokens: list[str]) -> dict[str, Any]:
    tokenizer = checkpoint.tokenizer

    def ids(role: str) -> list[int]:
        stated = [getattr(tokenizer, f"{role}_token_id")]
        for config in (checkpoint.config, checkpoint.generation_config):
            stated += value if isinstance(value := config.get(f"{role}_token_id"), list) else [value]
        return list(dict.fromkeys(x for x in stated if isinstance(x, int) and 0 <= x < len(tokens)))

    marked, plain = (tokenizer.encode("a", add_special_tokens=x) for x in (True, False))
    added = marked[: marked.index(plain[0])]
    found = {"bos": added or ids("bos"), "eos": ids("eos"), "unknown": ids("unk"), "padding": ids("pad")}
    others = [index for index in found["eos"][1:] if tokens[index] not in _ENDS_BY_NAME]
    if len(others) > len(_OTHER_ENDS):
        raise InputError(
            f"Unsupported checkpoint: it has {len(found['eos'])} end-of-turn tokens, more than a GGUF can name",
            f"Keep the {len(_OTHER_ENDS) + 1} that matter in eos_token_id of config.json and generation_config.json",
        )
    chosen = {role: x[0] for role, x in found.items() if x} | dict(zip(_OTHER_ENDS, others, strict=False))
    # An EOS that training appended to every text would end each prompt before its answer.
    return {f"{role}_token_id": x for role, x in chosen.items()} | {
        "add_bos_token": bool(added),
        "add_eos_token": False,
    }


def _chat_templates(tokenizer: Any) -> dict[str, Any]:
    stated = tokenizer.chat_template or {}
    named = (
        {re.sub(r"\W", "_", x): text for x, text in stated.items()} if isinstance(stated, dict) else {"default": stated}
    )
    found = {"chat_template" + f".{name}" * (name != "default"): text for name, text in named.items()}
    return found | {"chat_templates": sorted(set(named) - {"default"})}


def _name(tokenizer: Any, name: str) -> str:
    """llama.cpp strips the white space after special tokens if the name has "phi3" in it, and only then."""
    added = tokenizer.added_tokens_decoder.values()
    if tokenizer.get_vocab().keys() >= _NOT_STRIPPING and any(
        x.rstrip and x.content not in _NOT_STRIPPING for x in added
    ):
        return name if _STRIPPING_NAME.search(name) else f"{name} (phi3)"
    return re.sub("(?i)(modern)-(bert)", r"\1 \2", _STRIPPING_NAME.sub(r"\1 \2", name))


def vocabulary_metadata(checkpoint: Checkpoint, rows: int, name: str) -> Metadata:
    """With the model's name, which llama.cpp's tokenizer reads. PRE_TOKENIZER is missing if it is not recognised."""
    check_fit(checkpoint, rows)
    tokenizer = checkpoint.tokenizer
    rules = json.loads(tokenizer.backend_tokenizer.to_str())
    tokens, kinds = _tokens(tokenizer, rules, rows)
    ggml = {"tokens": tokens, "token_type": kinds} | _method(rules, tokens) | _special_ids(checkpoint, tokens)
    ggml["clean_spaces"] = bool(tokenizer.clean_up_tokenization_spaces)
    values = {f"tokenizer.ggml.{key}": value for key, value in ggml.items() if value is not None}
    values |= {f"tokenizer.{key}": value for key, value in _chat_templates(tokenizer).items()}
    return {key: _value(value) for key, value in (values | {"general.name": _name(tokenizer, name)}).items()}
