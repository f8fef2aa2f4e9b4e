"""Which matrices are to blame for wrong logits, and how they differ from the checkpoint's."""

from collections import defaultdict
from dataclasses import dataclass

import gguf
import numpy as np

from tmac_py.base.progress import bar
from tmac_py.formats.container import TensorInfo
from tmac_py.formats.model_file import ModelFile
from tmac_py.intn.tensor import unpack_weight
from tmac_py.values.weights import QuantizedWeight
from tmac_py.witness.record import Witness, fingerprint

_SAME = 1e-3  # relative; the offsets of a file may be rounded to float16
_NAMED = 3


@dataclass(frozen=True, slots=True)
class Difference:
    kind: str
    words: str
    """With {} for the tensors."""


def _matches(found: list[float], expected: list[float]) -> bool:
    sizes = [expected[1], expected[1], expected[2]]
    return all(abs(a - b) <= _SAME * size for a, b, size in zip(found, expected, sizes, strict=True))


def _difference(weight: QuantizedWeight, expected: list[float]) -> Difference | None:
    if _matches(found := fingerprint(matrix := weight.dequantize()), expected):
        return None
    if expected[1] and (ratio := found[1] / expected[1]) and _matches([x / ratio for x in found], expected):
        return Difference("scales", f"the scales of {{}} are {ratio:.3g} times the checkpoint's")
    steps = weight.scales.astype(np.float32)[:, weight.groups_of_columns()]
    for error, word in ((1, "high"), (-1, "low")):
        if _matches(fingerprint(matrix + error * steps), expected):
            return Difference("zero-points", f"the zero points of {{}} are one too {word}")
    return Difference("wrong-weights", "the weights of {} are not the checkpoint's")


def _expected(model: ModelFile, witness: Witness) -> list[tuple[TensorInfo, list[float]]]:
    kinds = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    if (architecture := kinds.get(model.container.get("general.architecture"))) is None:
        return []
    names = gguf.get_tensor_name_map(architecture, model.setting("block_count"))
    known = {f"{names.get_name(module)}.weight": values for module, values in witness.fingerprints.items()}
    return [(info, known[info.name]) for info in model.container.tensors if info.name in known.keys() & model.layouts]


def explain_difference(model: ModelFile, witness: Witness) -> Difference | None:
    """The most common difference, with its tensors named."""
    found, tensors = defaultdict[Difference, list[str]](list), _expected(model, witness)
    with bar("Looking for the cause", len(tensors), unit="tensor", leave=False) as progress:
        for info, expected in tensors:
            if difference := _difference(unpack_weight(model.read(info), model.layouts[info.name]), expected):
                found[difference].append(info.name)
            progress.update()
    if not found:
        return None
    difference, names = max(found.items(), key=lambda pair: len(pair[1]))
    listed = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return Difference(difference.kind, difference.words.format(listed))
