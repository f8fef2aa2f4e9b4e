"""Which matrices of a checkpoint become INT_N, and how each is read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from tmac_py.base.errors import InputError
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.checkpoints.store import FLOAT_TYPES
from tmac_py.packing.architectures import OUTPUT, projection_names
from tmac_py.packing.options import PackOptions
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.specs import WeightSpec
from tmac_py.values.weights import QuantizedWeight


@dataclass(frozen=True, slots=True)
class Layer:
    spec: WeightSpec
    inputs: int
    """As in a layout."""
    load: Callable[[], QuantizedWeight]

    @property
    def shape(self) -> tuple[int, int]:
        return self.spec.rows, self.inputs or self.spec.cols


def float_tensors(checkpoint: Checkpoint) -> list[str]:
    """Every stored tensor that is not part of a quantized layer, but for the heads that only training uses."""
    names = [name for name in checkpoint.store.index if not checkpoint.is_quantized_part(name)]
    names = [name for name in names if not name.startswith(("v_head.", "score."))]
    for name in names:
        if (stored := checkpoint.store.index[name]).dtype not in FLOAT_TYPES or len(stored.shape) > 2:
            raise InputError(
                f"Unsupported checkpoint: {name} is {stored.dtype} {stored.shape}",
                "Use a GPTQ, float16 or bfloat16 release",
            )
    return names


def _rounded_layers(checkpoint: Checkpoint, names: list[str], bits: int, options: PackOptions) -> dict[str, Layer]:
    from tmac_py.packing.bitdistiller import round_as_bitdistiller
    from tmac_py.packing.nearest import fitting_group_size, round_to_nearest

    shapes = {name: checkpoint.store.index[f"{name}.weight"].shape for name in names}
    size = fitting_group_size((shape[-1] for shape in shapes.values()), options.group_size)
    rounding = round_as_bitdistiller if options.rounding == "bitdistiller" else round_to_nearest

    def load(name: str) -> QuantizedWeight:
        try:
            return rounding(checkpoint.store.read(f"{name}.weight"), bits, size)
        except InputError as error:
            raise InputError(f"In {name}: {error.cause}", error.fix) from None

    return {
        name: Layer(WeightSpec(rows=x[0], cols=x[-1], bits=bits, group_size=size, zeros=True), 0, partial(load, name))
        for name, x in shapes.items()
    }


def _stored_layers(checkpoint: Checkpoint, names: list[str], options: PackOptions) -> dict[str, Layer]:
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
    stored = {name: info.for_kernels() for name, info in infos.items()}
    # T-MAC's kcfg has one section per shape, so tensors of a shape all carry zeros if one does.
    with_zeros = {replace(spec, zeros=False) for spec, _ in stored.values() if spec.zeros}
    return {
        name: Layer(
            replace(spec, zeros=True) if spec in with_zeros else spec, inputs, partial(checkpoint.__getitem__, name)
        )
        for name, (spec, inputs) in stored.items()
    }


def _check_widths(checkpoint: Checkpoint, layers: dict[str, Layer]) -> None:
    """A config.json of another model would otherwise show only when llama.cpp loads the result."""
    rows, cols = checkpoint.config.get("hidden_size"), checkpoint.config.get("intermediate_size")
    for name, layer in layers.items():
        if name.endswith("down_proj") and layer.shape != (rows, cols):
            raise InputError(
                f"{name} is {layer.shape[0]} x {layer.shape[1]}, and config.json implies {rows} x {cols}",
                "Use this checkpoint's own config.json",
            )


def int_n_layers(checkpoint: Checkpoint, options: PackOptions) -> dict[str, Layer]:
    """By module name. The embedding is never among them, and the output layer only if it comes quantized."""
    names = projection_names(checkpoint)
    float_tensors(checkpoint)
    if options.bits and not checkpoint:
        layers = _rounded_layers(checkpoint, names, options.bits, options)
    else:
        layers = _stored_layers(checkpoint, names + [OUTPUT] * (options.output_type is None), options)
    _check_widths(checkpoint, layers)
    for layer in layers.values():
        KernelFormat.of(layer.spec)
    return layers
