"""Which matrices of a checkpoint are to become INT_N, and how each is read."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.layer_format import LayerInfo
from tmac_py.convert.architectures import check_complete, output_module
from tmac_py.convert.matrices import Matrix, matrices_of
from tmac_py.convert.options import PackOptions
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import QuantizedWeight

_IN_A_BLOCK = re.compile(r"\.\d+\.")
_ROUTER = re.compile(r"\.(gate|router)(\.\w+)?$")  # a small error here picks other experts
_NARROW = 100  # columns; such a matrix, as in a state space, stays in floats if no group fits it


@dataclass(frozen=True, slots=True)
class Layer:
    info: LayerInfo
    load: Callable[[], QuantizedWeight]

    @property
    def spec(self) -> WeightSpec:
        return self.info.for_kernels()[0]


def is_worth_quantizing(key: str, cols: int) -> bool:
    """Of a block's matrices."""
    return not _ROUTER.search(key) and not (cols % 32 and cols < _NARROW)


def float_layers(matrices: Iterable[Matrix]) -> list[Matrix]:
    """Those that --bits rounds."""
    return [x for x in matrices if _IN_A_BLOCK.search(x.key) and is_worth_quantizing(x.key, x.shape[1])]


def _rounded_layers(
    checkpoint: Checkpoint, matrices: list[Matrix], bits: int, options: PackOptions
) -> dict[str, Layer]:
    from tmac_py.convert.nearest import group_size_for, rounding_of

    rounding = rounding_of(options.rounding)
    size = group_size_for([(x.shape[1], partial(x.floats, checkpoint)) for x in matrices], bits, options.group_size)

    def load(matrix: Matrix) -> QuantizedWeight:
        try:
            return rounding(matrix.floats(checkpoint), bits, size)
        except InputError as error:
            error.cause = f"In {matrix.key}: {error.cause}"
            raise

    return {
        x.key: Layer(
            LayerInfo(rows=x.shape[0], cols=x.shape[1], bits=bits, group_size=size, zeros=True), partial(load, x)
        )
        for x in matrices
    }


def _stored_layers(checkpoint: Checkpoint, names: Iterable[str], options: PackOptions) -> dict[str, Layer]:
    infos = {name: checkpoint.info(name) for name in names if name in checkpoint}
    if not infos:
        raise InputError(f"{checkpoint.folder} is a float checkpoint", "Say how to quantize it, as with --bits 4")
    for info in infos.values():
        if (
            options.bits not in (None, info.bits)
            or options.group_size not in (None, info.group_size)
            or options.rounding
        ):
            raise InputError(
                f"The checkpoint is already quantized ({checkpoint.format.name}, {info.bits} bits, group size "
                f"{info.group_size}), and tmac never requantizes",
                "Leave out --bits, --group-size and --rounding",
            )
    # T-MAC's kcfg has one section per shape, so tensors of a shape all carry zeros if one does.
    specs = {name: info.for_kernels()[0] for name, info in infos.items()}
    with_zeros = {replace(spec, zeros=False) for spec in specs.values() if spec.zeros}
    return {
        name: Layer(replace(info, zeros=info.zeros or specs[name] in with_zeros), partial(checkpoint.__getitem__, name))
        for name, info in infos.items()
    }


def int_n_layers(
    checkpoint: Checkpoint, options: PackOptions, matrices: dict[str, Matrix] | None = None
) -> dict[str, Layer]:
    """By the matrices' keys. No embedding is among them, and the output layer only if it comes quantized."""
    check_complete(checkpoint)
    matrices = matrices or matrices_of(checkpoint)
    if options.bits and not checkpoint:
        layers = _rounded_layers(checkpoint, float_layers(matrices.values()), options.bits, options)
    else:
        output = [output_module(checkpoint)] * (options.output_type is None)
        layers = _stored_layers(checkpoint, [*filter(_IN_A_BLOCK.search, matrices), *output], options)
    for layer in layers.values():
        KernelFormat.of(layer.spec)
    return layers
