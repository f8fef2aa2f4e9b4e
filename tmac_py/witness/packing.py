"""Packing that proves its result, and a witness for a file that was packed without one."""

import warnings
from functools import partial
from pathlib import Path

from tmac_py.base.errors import Fault, InputError
from tmac_py.base.progress import note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.devices.local import Host
from tmac_py.formats.container import PendingTensor, TensorInfo
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_model, write_int_n
from tmac_py.intn.tensor import unpack_weight
from tmac_py.packing.layers import int_n_layers
from tmac_py.packing.options import PackOptions
from tmac_py.packing.pack import converted
from tmac_py.witness.record import Witness

_SKIP = "--no-check packs it all the same, unchecked"


def _witness(
    checkpoint: Checkpoint, options: PackOptions, tensors: list[PendingTensor] | list[TensorInfo], context: int
) -> Witness:
    from tmac_py.witness.making import Intended, make_witness  # with torch, which takes seconds to import

    types = {tensor.name: tensor.type_id for tensor in tensors}
    layers = int_n_layers(checkpoint, options)
    intended = Intended(
        context=context,
        rounded={} if checkpoint else {name: layer.load for name, layer in layers.items()},
        embedding_type=types.get("token_embd.weight"),
        output_type=None if "lm_head" in layers else types.get("output.weight", types.get("token_embd.weight")),
    )
    return make_witness(checkpoint, intended)


def _accept(witness: Witness, name: str, checkout: Path | None, path: Path) -> None:
    from tmac_py.witness.hearing import hear
    from tmac_py.witness.verdict import judge

    model = open_model(path)
    try:
        verdict = judge(model, witness, hear(Host(), model, witness, checkout))
    except Fault as fault:
        cause = (
            f"{name} did not convert faithfully, so nothing was written. {fault.cause.replace(str(path), 'the file')}"
        )
        is_of_the_machine = fault.kind in ("out-of-memory", "cpu-features", "timeout")
        fix = fault.fix if is_of_the_machine else "Report it with the model's config files, and use another release"
        raise Fault(fault.kind, cause, f"{fix}; {_SKIP}") from None
    note(f"Checked {name}: {verdict.words}")
    for warning in verdict.warnings:
        warnings.warn(f"{warning}.", stacklevel=2)


def pack_checkpoint(
    checkpoint: Checkpoint, output: Path, name: str, options: PackOptions, kcfg: Kcfg | None, checkout: Path | None
) -> None:
    with converted(checkpoint, name, options, kcfg, checkout) as conversion:
        metadata, accept = conversion.metadata, None
        if not options.no_check:
            context = metadata[f"{metadata['general.architecture'].value}.context_length"].value
            witness = _witness(checkpoint, options, conversion.tensors, context)
            metadata, accept = metadata | witness.as_metadata(), partial(_accept, witness, name, checkout)
        write_int_n(output, metadata, conversion.tensors, conversion.layouts, accept)


def _rounding_of(model: ModelFile) -> PackOptions:
    """The options that made this file from floats. Only BitDistiller's rounding gives whole zero points."""
    info = next(info for info in model.container.tensors if info.name in model.layouts)
    weight = unpack_weight(model.read(info), model.layouts[info.name])
    is_whole = abs(weight.zero_points - weight.zero_points.round()).max() < 0.02
    return PackOptions(bits=weight.bits, group_size=weight.group_size, rounding="bitdistiller" if is_whole else None)


def witness_for(model: ModelFile, source: Checkpoint) -> Witness:
    if not model.layouts:
        raise InputError(
            f"{model.path} has no INT_N tensors, so no checkpoint gives its weights exactly", "Leave out --source"
        )
    options = PackOptions() if source else _rounding_of(model)
    return _witness(source, options, model.container.tensors, model.setting("context_length"))
