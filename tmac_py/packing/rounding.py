"""What a plain `--bits 4` means to every command but `pack`: llama.cpp's own types, which lose less than INT_N."""

from dataclasses import replace
from functools import partial

from tmac_py.base.digests import digest_code, remembered
from tmac_py.convert.from_gguf import float_readers
from tmac_py.convert.layers import float_layers
from tmac_py.convert.matrices import matrices_of
from tmac_py.convert.options import PackOptions
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.kcfg_tuning import tuning_of
from tmac_py.model.argument import GgufFile, Model
from tmac_py.model.presets import Preset
from tmac_py.values.block_types import StockSpec

_BITS = 4


def _is_for_int_n(kcfg: Kcfg) -> bool:
    schedules = (tuned for core in tuning_of(kcfg).cores for tuned in core.schedules)
    return kcfg.has_tilings or any(not isinstance(tuned.spec, StockSpec) for tuned in schedules)


def _rounding_for(model: Model) -> str:
    from tmac_py.convert.nearest import was_quantized  # with numba, which is slow to import

    if isinstance(model, GgufFile):
        readers = float_readers(model.container)
    elif checkpoint := model.checkpoint:
        readers = []
    else:
        readers = [(x.shape[1], partial(x.floats, checkpoint)) for x in float_layers(matrices_of(checkpoint).values())]
    return "stock" if readers and not was_quantized(readers, _BITS) else ""


def with_usual_rounding(model: Model | Preset, kcfg: Kcfg | None, options: PackOptions) -> PackOptions:
    is_plain = options.bits == _BITS and not (options.rounding or options.group_size)
    if not is_plain or isinstance(model, Preset) or (kcfg and _is_for_int_n(kcfg)):
        return options
    question = model.path.name, digest_code(__name__)
    rounding = remembered(model.files, question, partial(_rounding_for, model), "Reading the model")
    return replace(options, rounding=rounding or None)
