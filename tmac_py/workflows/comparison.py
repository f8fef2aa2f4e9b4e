"""`tmac compare` and `research.compare`: which file to ship."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from tmac_py.base.errors import InputError
from tmac_py.base.files import read_text
from tmac_py.base.number_checks import check_count
from tmac_py.bench.settings import bench_settings
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.devices.environment import warn_of_unused_variables
from tmac_py.evaluation.shared_reference import windows_held
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile, open_gguf
from tmac_py.llama_run.llama_quantize import float16_file, importance_matrix, quantized_file
from tmac_py.model.argument import Model, identify
from tmac_py.nn.tokens import MAX_TEXT_MIB, text_windows
from tmac_py.quantizers.recipe import MAX_WINDOWS
from tmac_py.workflows import candidates
from tmac_py.workflows.candidates import Reference, Source
from tmac_py.workflows.comparison_result import Comparison
from tmac_py.workflows.comparison_run import Settings, measure

USUAL_TYPES = ("IQ2_M", "Q2_K", "Q3_K_M", "IQ4_XS", "Q4_0", "Q4_K_M")

MoreFiles = Callable[[Source], dict[str, ModelFile]]
"""Makes them from the reference."""


def _reference(
    base: Model | None, sources: Mapping[str, Source], file_of: Callable[[str], ModelFile], kcfg: Kcfg | None
) -> Reference:
    if base is not None:
        source, (name,) = candidates.open_source(base), candidates.labelled([base])
        candidates.check_sizes(sources, source, name)
        is_for_torch = isinstance(source, Checkpoint) and candidates.is_float(source)
        return Reference(source if is_for_torch else candidates.file_of(base, kcfg), name)
    if (recorded := candidates.recorded_base(sources)) is not None:
        candidates.check_sizes(sources, recorded, name := "the float model")
        return Reference(recorded, name, f" that `tmac quantize` recorded, {recorded.folder}")
    # The largest is known only once checkpoints are packed, which should not come before a first check.
    plainest = min(sources, key=lambda label: candidates.token_count(sources[label]))
    candidates.check_sizes(sources, sources[plainest], plainest)
    largest = max(sources, key=lambda label: candidates.size_mib(file_of(label)))
    candidates.check_sizes(sources, file_of(largest), largest)
    return Reference(file_of(largest), largest, ", the largest of the files")


def _compare(
    models: Mapping[str, Model],
    base: Model | None,
    settings: Settings,
    makers: Mapping[str, str],
    more_files: MoreFiles | None = None,
) -> Comparison:
    """Whatever can be refused quickly is refused before anything is packed, quantized or scored."""
    warn_of_unused_variables()
    kcfg = settings.chosen_kcfg()
    conditions = bench_settings(settings.device, kcfg, settings.table_bits, settings.threads, settings.rounds)
    sources = {label: candidates.open_source(model) for label, model in models.items()}

    @cache
    def file_of(label: str) -> ModelFile:
        return candidates.file_of(models[label], kcfg)

    for label in (label for label, source in sources.items() if isinstance(source, ModelFile)):
        file_of(label)  # which finds a truncated one
    reference = _reference(base, sources, file_of, kcfg)
    windows_held(settings.context, candidates.token_count(reference.model))
    windows = text_windows(reference.model, settings.text, settings.context, settings.windows)
    candidates.check_vocabularies(sources, reference.model, reference.name, windows)
    made = more_files(reference.model) if more_files else {}
    return measure({label: file_of(label) for label in models} | made, makers, reference, windows, settings, conditions)


def compare_files(files: Sequence[Model], base: Model | None, settings: Settings) -> Comparison:
    """Each file's own metadata says who made it."""
    return _compare(candidates.labelled(files), base, settings, {})


def _stock_files(kinds: Sequence[str], text: str, windows: int, context: int, base: Source) -> dict[str, ModelFile]:
    if not candidates.is_float(base):
        raise InputError("The base is already quantized", "Give the float model, or types=()")
    floats = float16_file(base) if isinstance(base, Checkpoint) else base.path
    importance = importance_matrix(floats, text, windows, context)
    return {kind: open_gguf(quantized_file(floats, importance, kind)) for kind in kinds}


def _checked_types(types: Sequence[str], labels: Mapping[str, object], calibration: str | Path | None) -> list[str]:
    kinds = [str(kind).upper() for kind in ([types] if isinstance(types, str) else types)]
    if wrong := [kind for kind in kinds if not re.fullmatch(r"[A-Z]\w+", kind, re.ASCII) or kind in labels]:
        raise InputError(
            f"{wrong[0]!r} is no type, or also labels a model", "Give types such as Q4_K_M, and other labels"
        )
    if kinds and calibration is None:
        raise InputError("llama.cpp's types need an importance matrix", "Give a calibration text, or types=()")
    if not kinds and not labels:
        raise InputError("There is nothing to compare", "Give models or types")
    return kinds


def compare(
    base: str | Path,
    text: str | Path,
    models: Mapping[str, str | Path] | None = None,
    *,
    calibration: str | Path | None = None,
    types: Sequence[str] = USUAL_TYPES,
    calibration_windows: int = 128,
    windows: int = 32,
    context: int = 512,
    threads: int = 1,
    rounds: int = 5,
    ctx_size: int | None = None,
    device: str = "host",
    kcfg: str | Path | None = None,
    table_bits: int | None = None,
) -> Comparison:
    """Makes llama.cpp's `types` of `base`, a float checkpoint or GGUF, with an importance matrix from `calibration`.
    Packs `models`, which are checkpoints or GGUFs by their labels. Then compares all as `tmac compare` does; with
    `rounds=0` it times nothing."""
    check_count("calibration_windows", calibration_windows, 1, MAX_WINDOWS)
    settings = Settings(
        text=Path(text).expanduser(),
        windows=windows,
        context=context,
        ctx_size=ctx_size,
        device=device,
        threads=threads,
        rounds=rounds,
        kcfg=Path(kcfg).expanduser() if kcfg else None,
        table_bits=table_bits,
    )
    if not isinstance(models := {} if models is None else models, Mapping):
        raise InputError("The models have no labels", 'Give a mapping, as in {"2 bits": "w2"}')
    kinds, more_files = _checked_types(types, models, calibration), None
    if kinds and calibration:
        sample = read_text(Path(calibration).expanduser(), MAX_TEXT_MIB)
        more_files = partial(_stock_files, kinds, sample, calibration_windows, context)
    makers = dict.fromkeys(models, candidates.TMAC) | dict.fromkeys(kinds, candidates.LLAMA_QUANTIZE)
    identified = {label: identify(model) for label, model in models.items()}
    return _compare(identified, identify(base), settings, makers, more_files)
