"""`tmac pack`: writes a GGUF, and keeps it only if it gives the right answers in llama.cpp."""

import warnings
from functools import partial
from pathlib import Path

from tmac_py.base.errors import Fault, InputError
from tmac_py.base.files import check_apart
from tmac_py.base.progress import note
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.convert.from_checkpoint import add_metadata, converted
from tmac_py.convert.from_gguf import convert_gguf, needs_conversion
from tmac_py.convert.options import PackOptions
from tmac_py.devices.local import Host
from tmac_py.diagnosis.model import judge_weights
from tmac_py.diagnosis.perplexity import check_fluent
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf, open_model, write_int_n
from tmac_py.model.argument import CheckpointFiles, Model
from tmac_py.values.kernel import KernelFormat
from tmac_py.witness.from_conversion import witness_of_conversion
from tmac_py.witness.perplexity import check_rounding, check_tiling
from tmac_py.witness.record import Witness
from tmac_py.witness.replay import replay
from tmac_py.witness.verdict import judge

_SKIP = "--no-check packs it all the same, unchecked"


def accept_file(witness: Witness, name: str, checkout: Path | None, may_be_ruined: bool, path: Path) -> None:
    """Runs the file at `path` in llama.cpp, and raises if it disagrees with the witness."""
    model = open_gguf(path)
    if not may_be_ruined:
        check_fluent(model, name, witness.loss)
    try:
        verdict = judge(model, witness, replay(Host(), model, witness, checkout))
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
    checkpoint: Checkpoint,
    output: Path,
    name: str,
    options: PackOptions,
    kcfg: Kcfg | None,
    checkout: Path | None,
    *,
    may_be_ruined: bool = False,
) -> None:
    with converted(checkpoint, name, options, kcfg, checkout) as conversion:
        metadata, accept = conversion.metadata, None
        if not options.no_check:
            witness = witness_of_conversion(checkpoint, conversion)
            metadata, accept = (
                metadata | witness.as_metadata(),
                partial(accept_file, witness, name, checkout, may_be_ruined),
            )
        write_int_n(output, metadata, conversion.tensors, conversion.layouts, accept, checkpoint.weight_files)


def check_already_packed(model: ModelFile, options: PackOptions) -> None:
    """Refuses options of packing that a file which needs no conversion cannot meet."""
    specs = [layout.spec for layout in model.layouts.values()] or model.specs
    specs = [spec for spec in specs if spec.bits <= 4] or specs  # an output layer is wider than was asked for
    differs = any(options.bits not in (None, x.bits) or options.group_size not in (None, x.group_size) for x in specs)
    is_asked = options.rounding or options.output_type or options.embedding_type
    if differs or is_asked or (not specs and (options.bits or options.group_size)):
        raise InputError(
            f"{model.path} is already packed" + (f" ({specs[0]})" if specs else ""),
            "Leave out the options for packing, or give its checkpoint or a float16 GGUF",
        )
    for spec in model.specs:
        KernelFormat.of(spec)


def pack_model(model: Model, output: Path, kcfg: Kcfg | None, options: PackOptions, checkout: Path | None) -> None:
    if isinstance(model, CheckpointFiles):
        pack_checkpoint(model.checkpoint, output, model.name, options, kcfg, checkout)
    elif needs_conversion(model.container, options):
        check_apart([output], model.files)

        def accept(path: Path) -> None:
            if options.bits and not options.no_check:
                check_rounding(open_gguf(path), model.path, checkout)

        if not options.no_check:
            judge_weights(ModelFile(model.container, {}))
        convert_gguf(model.container, output, options, accept)
    else:  # a file of T-MAC's, which only gains its metadata
        check_already_packed(packed := open_model(model.path, kcfg), options)
        if not options.no_check:
            judge_weights(packed)
            check_tiling(packed)
        add_metadata(packed, output)
