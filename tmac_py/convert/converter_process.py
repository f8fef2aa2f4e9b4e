"""Drives llama.cpp's converter. It runs in a process of its own, because it needs its own copy of `gguf`.

The converter writes the architecture's metadata and the small tensors. In place of each matrix it is handed the numbers
of its rows, and then those of its columns. What it makes of them says how each tensor of the file is put together.
"""

import json
import logging
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

_UNKNOWN_PRE_TOKENIZER = (
    "its tokenizer splits text by rules that llama.cpp does not have (pre_tokenizer in tokenizer.json)",
    "Use a model that splits text as GPT-2, Llama 3, Qwen2, Mistral or GPT-4o does, or a newer tmac",
)
_SPACING = 1021  # a number n is handed over as n * _SPACING + 1, so that any arithmetic on it shows

Shapes = dict[str, list[int]]


def _set_pre_tokenizer(model: Any) -> None:
    from transformers import PreTrainedTokenizerFast

    classes: Any = PreTrainedTokenizerFast
    tokenizer = classes(tokenizer_file=str(model.dir_model / "tokenizer.json"))
    model.gguf_writer.add_tokenizer_pre(model.get_vocab_base_pre(tokenizer))


def _explained(error: Exception) -> tuple[str, str]:
    """The cause and the fix."""
    place, said = traceback.extract_tb(error.__traceback__)[-1], " ".join(str(error).split())[:600]
    if place.name == "get_vocab_base_pre":
        return _UNKNOWN_PRE_TOKENIZER
    if found := re.match("Architecture '(.*)' not supported", said):
        return f"its architecture is {found[1]}, which llama.cpp does not know", "Check config.json, or upgrade tmac"
    if found := re.match("Can not map tensor (.*)", said):
        return f"llama.cpp has no place for its tensor {found[1]}", "Use a release of the model with its usual layers"
    cause = f"llama.cpp's converter stopped with {type(error).__name__}: {said or place.line}"
    return cause, "Check that config.json is this model's own, complete and unchanged"


def _converter(request: dict[str, Any], scratch: Path, tensors: dict[str, Callable[[], Any]]) -> Any:
    """One that finds `tensors` in the checkpoint. Its `names` says what it calls those that it wants."""
    import gguf
    from conversion import get_model_class
    from conversion.base import ModelBase, ModelType, get_model_architecture

    folder = Path(request["folder"])
    # transformers fills in the defaults. It also drops old keys, and renames kinds of layer, that the converter reads.
    stated = json.loads((folder / "config.json").read_text())
    hparams = stated | ModelBase.load_hparams(folder, False)
    hparams |= {"layer_types": stated["layer_types"]} if stated.get("layer_types") else {}
    hparams.get("text_config", hparams)["vocab_size"] = request["vocab_size"]
    hparams["quantization_config"] = {"quant_method": "tmac"}  # then it merges no layers, whose groups could differ
    base, names = get_model_class(get_model_architecture(hparams, ModelType.TEXT)), {}

    def index(model: Any, _: str) -> dict[str, Callable[[], Any]]:
        names.update({name: kept[0] for name in tensors if (kept := model.filter_tensors((name, tensors[name])))})
        return {own: tensors[name] for name, own in names.items()}

    members = {"model_arch": base.model_arch, "names": names, "index_local_tensors": index, "no_mtp": True}
    members["dequant_model"] = lambda _: None
    members["set_vocab"] = _set_pre_tokenizer if request["needs_pre_tokenizer"] else lambda _: None
    if base.model_arch == gguf.MODEL_ARCH.BITNET:
        members["weight_quant"] = lambda _, numbers: numbers
    arguments = folder, gguf.LlamaFileType.MOSTLY_F16, scratch / "rest.gguf"
    return type(base.__name__, (base,), members)(*arguments, eager=True, hparams=hparams)


def _numbered(shape: list[int], first_row: int | None, is_transposed: bool) -> Any:
    """Each weight has its row's number, or without `first_row` its column's. It takes no memory until it is copied."""
    import torch

    if first_row is None:
        numbers = torch.arange(shape[-1], dtype=torch.float64)
    else:
        numbers = first_row + torch.arange(math.prod(shape[:-1]), dtype=torch.float64).reshape(*shape[:-1], 1)
    numbered = (numbers * _SPACING + 1).expand(shape)
    return numbered.mT if is_transposed else numbered


def _numbers_in(first: Any, last: Any) -> Any:
    """From two edges of a result, which agree if its rows or columns were only moved. Otherwise None."""
    if not first.equal(last) or (first % _SPACING != 1).any():
        return None
    return (first // _SPACING).long().flatten().numpy()


def _block_of(name: str) -> int | None:
    return next((int(part) for part in name.split(".") if part.isdecimal()), None)


class _Trace:
    """What one converter makes of the matrices, whose `shapes` have a row for each output."""

    def __init__(self, make: Callable[..., Any], shapes: Shapes, transposed: set[str]) -> None:
        self._make, self._shapes, self._transposed = make, shapes, transposed
        self.starts = [0, *accumulate(math.prod(shape[:-1]) for shape in shapes.values())]
        self.tensors, self.lost = dict[str, dict[str, Any]](), set[str]()

    def handed(self, by_rows: bool) -> dict[str, Callable[[], Any]]:
        return {
            name: partial(_numbered, shape, start if by_rows else None, name in self._transposed)
            for (name, shape), start in zip(self._shapes.items(), self.starts, strict=False)
        }

    def _results(self, by_rows: bool) -> Iterator[tuple[Any, list[str], str, Any]]:
        """With the matrices that the converter has taken since its last results: it gathers experts, for one."""
        model, taken = self._make(handed := self.handed(by_rows)), []
        for name in (name for name in handed if name in model.names):
            taken.append(name)
            results = list(model.modify_tensors(handed[name](), model.names[name], _block_of(name)))
            yield from ((model, taken, own, result) for own, result in results)
            taken = [] if results else taken

    def follow(self) -> None:
        from gguf import GGMLQuantizationType

        for model, taken, name, result in self._results(by_rows=True):
            if result.ndim not in (2, 3) or (rows := _numbers_in(result[..., 0], result[..., -1])) is None:
                self.lost.update(taken)
                continue
            breaks = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
            runs = np.column_stack([rows[breaks], np.diff(breaks, append=len(rows))])
            forced = model.tensor_force_quant(model.names[taken[-1]], name, _block_of(name), result.ndim)
            is_float32 = forced is GGMLQuantizationType.F32 or model._tensor_requires_f32(name, _block_of(name), 2)
            self.tensors[name] = {
                "shape": list(result.shape),
                "runs": runs.tolist(),
                "is_float32": bool(is_float32),
                "columns": None,
            }
        for _, taken, name, result in self._results(by_rows=False):
            if name not in self.tensors:
                continue
            columns = _numbers_in(result[(0,) * (result.ndim - 1)], result[(-1,) * (result.ndim - 1)])
            if columns is None or not any(sorted(columns) == list(range(self._shapes[x][-1])) for x in taken):
                self.lost.update(taken)
            elif (np.diff(columns) != 1).any():
                self.tensors[name]["columns"] = columns.tolist()


def _convert(request: dict[str, Any], scratch: Path) -> dict[str, Any]:
    sys.path[:0] = [request["source"], str(Path(request["source"], "gguf-py"))]
    import torch

    def stored(number: int) -> Any:
        return torch.from_numpy(np.load(scratch / f"{number}.npy", mmap_mode="c"))

    small = {name: partial(stored, number) for number, name in enumerate(request["small"])}
    shapes: Shapes = request["matrices"]

    def make(handed: dict[str, Callable[[], Any]]) -> Any:
        return _converter(request, scratch, handed | small)

    (trace := _Trace(make, shapes, set())).follow()
    if transposed := trace.lost:  # perhaps transformers holds them the other way round, as it does GPT-2's
        turned = {name: [*x[:-2], x[-1], x[-2]] for name, x in shapes.items() if name in transposed}
        turned = {name: shape for name, shape in turned.items() if name not in request["quantized"]}
        try:
            (trace := _Trace(make, shapes | turned, transposed)).follow()
        except (RuntimeError, AssertionError, ValueError):  # they do not fit that way
            trace.lost = transposed
    if trace.lost:
        return {"lost": sorted(trace.lost)}

    model = make(handed := trace.handed(by_rows=True))
    traced = {model.names.get(name) for name in handed}
    model.get_tensors = lambda: ((name, read()) for name, read in model.model_tensors.items() if name not in traced)
    model.prepare_tensors()
    writer = model.gguf_writer
    writer.get_total_parameter_count = lambda: (request["parameters"], request["parameters"], 0, 0)
    model.prepare_metadata(vocab_only=False)
    if request["activation"]:
        writer.add_hidden_act(request["activation"])
    writer.write_header_to_file(path=scratch / "rest.gguf")
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"tensors": trace.tensors, "transposed": sorted(transposed)}


def main(scratch: Path) -> None:
    logging.disable(logging.WARNING)
    try:
        reply = _convert(json.loads((scratch / "request.json").read_text()), scratch)
    except Exception as error:  # the converter and transformers report bad input with every kind of exception
        reply = {"error": _explained(error)}
    (scratch / "reply.json").write_text(json.dumps(reply))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
