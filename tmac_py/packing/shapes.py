"""The shapes and formats of a model's matrices, which are all that tuning and benchmarks need of it."""

from dataclasses import dataclass

from tmac_py.base.errors import InputError
from tmac_py.convert.from_checkpoint import tiled
from tmac_py.convert.layers import int_n_layers
from tmac_py.convert.options import PackOptions
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile
from tmac_py.model.argument import GgufFile, Model
from tmac_py.model.presets import Preset
from tmac_py.packing.runnable import loadable_model
from tmac_py.values.block_types import GGML_TYPES, StockSpec
from tmac_py.values.layout import LayerShape, Layout, smallest_bm
from tmac_py.values.specs import WeightSpec


@dataclass(frozen=True, slots=True)
class Shapes:
    layers: list[LayerShape]
    """One for each matrix that the kernels multiply by. A preset has one for each shape."""
    tilings: list[Layout]
    """The distinct ones of its INT_N tensors."""

    @property
    def specs(self) -> list[WeightSpec]:
        return [layer.spec for layer in self.layers]

    @property
    def low_bit_layers(self) -> list[LayerShape]:
        """Those to compare with another type: of an INT_N model, not its wide output layer."""
        return [layer for layer in self.layers if not isinstance(layer.spec, StockSpec)] or self.layers


def _shapes_of(model: ModelFile) -> Shapes:
    return Shapes(model.products, list(dict.fromkeys(model.layouts.values())))


def model_shapes(model: Model | Preset, kcfg: Kcfg | None, options: PackOptions) -> Shapes:
    """Without packing a checkpoint, unless it is to become stock types."""
    if isinstance(model, GgufFile):
        if not (file := loadable_model(model, kcfg, options)).specs:
            raise InputError(
                f"No matrix of {file.path} has a type that the kernels read",
                f"Use a file of {', '.join(sorted(GGML_TYPES))}, or a float one with --bits",
            )
        return _shapes_of(file)
    if isinstance(model, Preset):
        if options.is_stock:
            raise InputError("A preset has no weights to round", "Choose its type with --type, as in --type q4_k")
        layers = [LayerShape(spec, spec.cols) for spec in model.specs(options.bits, options.group_size)]
    elif options.is_stock:
        return _shapes_of(loadable_model(model, None, options))
    else:
        layers = [LayerShape(x.spec, x.info.cols) for x in int_n_layers(model.checkpoint, options).values()]
        layers = [x for x in layers if x.spec.rows * x.spec.bits % smallest_bm(x.spec.bits) == 0]
    int_n = (x.spec for x in layers if not isinstance(x.spec, StockSpec))
    return Shapes(layers, list(tiled(int_n, kcfg).values()))
