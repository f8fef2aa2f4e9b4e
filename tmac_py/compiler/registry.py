"""The C source that tells the runtime of the linked kernels, in the terms of kernels/runtime/kernels.h."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import starmap

from tmac_py.base.resources import TUNING, read_toml
from tmac_py.codegen.byte_dots.layout import GRID_TILE_ROWS
from tmac_py.codegen.default_table import in_place_kernel, tile_kernels
from tmac_py.codegen.defaults import left_to_ggml
from tmac_py.codegen.families import FAMILIES, stored_format
from tmac_py.codegen.family import BATCH_TOKENS, Size
from tmac_py.codegen.kernel_set import Default, KernelSet
from tmac_py.codegen.panels.layout import Record, minimum_cols
from tmac_py.codegen.panels.microkernel_choice import default_microkernels, least_tokens
from tmac_py.codegen.symbols import Generated, symbol_of
from tmac_py.compiler.c_text import braces, format_struct, struct
from tmac_py.formats.cpuinfo import LITTLE_RANKS, UNKNOWN_RANK
from tmac_py.values import attention, in_place
from tmac_py.values.attention import AttentionKernel, AttentionSchedule, CacheType, Stage, TileKernel, TileStage
from tmac_py.values.block_types import GGML_TYPES
from tmac_py.values.float_kernels import DELTA_ROWS, VECTOR_COLS, Activation, Recurrence
from tmac_py.values.in_place import InPlaceKernel
from tmac_py.values.instructions import Instruction
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.panels import PANEL_COLS, PANEL_ROWS, Fold, KBlocking, Microkernel, PanelProduct, Rounding
from tmac_py.values.schedule import MAX_PREFETCH_BYTES
from tmac_py.values.variants import CodeLayout


def _size(size: Size) -> str:
    return struct(**asdict(size))


def _array(kind: str, name: str, rows: Iterable[str]) -> str:
    """Nothing refers to some arrays of a set without kernels."""
    head = f"__attribute__((unused)) static const {kind} {name}[] = {{\n"
    return head + "".join(f"    {row},\n" for row in rows) + "    {0},\n};\n"


def _signature(what: Generated) -> str:
    if isinstance(what, AttentionKernel):
        return "query" if what.stage is Stage.PREPARE else "rows" if what.cache else what.stage
    if isinstance(what, TileKernel):
        return "tile_weigh" if what.stage is TileStage.WEIGH else "tile_product"
    if isinstance(what, Activation | Recurrence):
        return "activation" if isinstance(what, Activation) else what
    of_panels = {Fold: "fold", Rounding: "round", PanelProduct: "microkernel"}
    return ({Kernel: "product", Preparation: "prepare", InPlaceKernel: "in_place"} | of_panels)[type(what)]


class _SetSource:
    def __init__(self, kernel_set: KernelSet) -> None:
        self.set, self.isa, self.kernels = kernel_set, kernel_set.isa, kernel_set.kernels
        self.formats = kernel_set.layouts
        self.preparations = sorted({kernel.preparation for kernel in self.kernels}, key=str)
        self.folds, self.k_blockings = kernel_set.folds, kernel_set.k_blockings
        self._numbers = {kernel: number for number, kernel in enumerate(self.kernels)}

    def _name(self, array: str) -> str:
        return f"{self.isa.symbol}_{array}"

    def _pointer(self, kernel: Kernel) -> str:
        return f"&{self._name('kernels')}[{self._numbers[kernel]}]"

    def _format_pointer(self, format: KernelFormat, layout: CodeLayout) -> str:
        return f"&{self._name('formats')}[{self.formats.index((format, layout))}]"

    def _format(self, format: KernelFormat, layout: CodeLayout) -> str:
        stored = stored_format(self.isa, format, layout)
        spelt = {
            "layout": f"TMAC_LAYOUT_{layout.name}",
            "tile": _size(stored.tile),
            "fields": braces(map(braces, stored.fields)),
            "of": format_struct(format),
        }
        return struct(**asdict(stored) | spelt)

    def _preparation(self, preparation: Preparation) -> str:
        inputs = FAMILIES[preparation.family].input_format(self.isa, preparation)
        return struct(
            run=symbol_of(self.isa, preparation),
            table_bits=preparation.table_bits,
            **asdict(inputs) | {"token": _size(inputs.token)},
        )

    def _kernel(self, kernel: Kernel) -> str:
        schedule, family = kernel.schedule, FAMILIES[kernel.schedule.family]
        return struct(
            schedule=f'"{schedule.code_name}"',
            run=symbol_of(self.isa, kernel),
            format=self._format_pointer(kernel.format, schedule.layout),
            preparation=f"&{self._name('preparations')}[{self.preparations.index(kernel.preparation)}]",
            rows=schedule.rows,
            tokens=schedule.tokens,
            takes_batch=int(family.takes_batch(schedule)),
            min_tokens=family.min_tokens(schedule),
            remainder=self._pointer(self.set.remainder_of(kernel)),
        )

    def _default(self, default: Default) -> str:
        kernels = braces(map(self._pointer, default.kernels))
        return struct(designs=f'"{" ".join(default.designs)}"', kernels=kernels, prefetch_bytes=default.prefetch)

    def _fold(self, fold: Fold) -> str:
        return struct(
            run=symbol_of(self.isa, fold),
            format=self._format_pointer(fold.format, fold.layout),
            slice_cols=fold.slice_cols,
            weight_bias=fold.weight_bias,
            way=list(KBlocking).index(runs := KBlocking.of(fold.format)),
            k_block_cols=runs.cols,
            minimum_cols=minimum_cols(runs),
            min_tokens=least_tokens(self.isa, fold.format, fold.layout),
        )

    def _microkernel(self, kernel: Microkernel) -> str:
        instruction = kernel.instruction

        def way(runs: KBlocking) -> str:
            multiply, round_run = (
                symbol_of(self.isa, x) for x in (PanelProduct(kernel, runs), Rounding(instruction, runs))
            )
            record = Record(instruction, runs)
            return struct(
                multiply=multiply, round=round_run, record_bytes=record.bytes, header_bytes=record.header_bytes
            )

        designs = [" ".join(own) for own, default in default_microkernels(self.isa).items() if default == kernel]
        return struct(
            name=f'"{kernel.name}"',
            designs=f'"{" ".join(designs)}"' if designs else "NULL",
            needs=f'"{kernel.needs}"',
            is_streaming=int(instruction is Instruction.SMOPA),
            ways=braces(way(runs) if runs in self.k_blockings else "{0}" for runs in KBlocking),
            tokens=kernel.tokens,
            slice_cols=instruction.slice_cols,
            weight_bias=instruction.weight_bias,
            record_tokens=Record(instruction, KBlocking.WHOLE).tokens,
        )

    def _attention_schedule(self, schedule: AttentionSchedule) -> str:
        def table(stage: Stage) -> str:
            return braces(braces(symbol_of(self.isa, x) for x in schedule.kernels(stage, cache)) for cache in CacheType)

        tables = {"score": table(Stage.SCORE), "mix": table(Stage.MIX)}
        return struct(name=f'"{schedule}"', band_bytes=schedule.band_kib << 10, **tables)

    def _attention(self) -> str:
        def symbols(*stages: Stage, cache: CacheType | None = None) -> dict[str, str]:
            return {stage.value: symbol_of(self.isa, AttentionKernel(stage, cache)) for stage in stages}

        def of_cache(cache: CacheType) -> str:
            return struct(
                block_cols=cache.block_cols,
                band_multiple=cache.band_multiple(self.isa.at_full_width.vector_bytes // 4),
                **symbols(Stage.PREPARE, Stage.WIDEN, cache=cache),
            )

        tiles = {
            name: struct(queries=own[0].queries, **{x.stage.value: symbol_of(self.isa, x) for x in own})
            for name, own in tile_kernels(self.isa).items()
        }
        softmax = symbols(Stage.CAP, Stage.WEIGH)
        return struct(caches=braces(map(of_cache, CacheType)), schedules=self._name("attention"), **softmax, **tiles)

    def _for_ggml(self) -> dict[str, str]:
        if not self.set.serves_ggml:
            return {}
        product = in_place_kernel(self.isa)
        return {
            "attention": self._attention(),
            "floats": struct(
                activations=braces(symbol_of(self.isa, x) for x in Activation),
                **{x.value: symbol_of(self.isa, x) for x in Recurrence},
            ),
            "in_place": struct(run=symbol_of(self.isa, product), rows=product.rows, block_cols=in_place.BLOCK_COLS),
        }

    def text(self) -> str:
        words = {"needs": sorted(self.isa.needs), "bases": [base.name for base in self.isa.lineage[1:]]}
        lists = {self._name(name): braces([*(f'"{x}"' for x in own), "NULL"]) for name, own in words.items()}
        arrays = ("bases", "needs", "formats", "kernels", "defaults", "folds", "microkernels")
        schedules = self.set.attention if self.set.serves_ggml else []
        whole = struct(
            isa=f'"{self.isa.name}"',
            **{array: self._name(array) for array in arrays},
            **self._for_ggml(),
            kernel_count=len(self.kernels),
            fold_count=len(self.folds),
            microkernel_count=len(self.set.microkernels),
            max_prefetch_bytes=MAX_PREFETCH_BYTES,
            left_to_ggml=" | ".join(f"1u << {GGML_TYPES[name].number}" for name in left_to_ggml(self.isa)) or 0,
        )
        return "".join(
            [
                *(f"tmac_{_signature(x)}_fn {symbol_of(self.isa, x)};\n" for x in self.set.functions),
                *(f"static const char *const {name}[] = {own};\n" for name, own in lists.items()),
                _array("tmac_weight_format", self._name("formats"), starmap(self._format, self.formats)),
                _array("tmac_preparation", self._name("preparations"), map(self._preparation, self.preparations)),
                _array("tmac_kernel", self._name("kernels"), map(self._kernel, self.kernels)),
                _array("tmac_default", self._name("defaults"), map(self._default, self.set.defaults)),
                _array("tmac_fold", self._name("folds"), map(self._fold, self.folds)),
                _array("tmac_microkernel", self._name("microkernels"), map(self._microkernel, self.set.microkernels)),
                _array("tmac_attention_schedule", self._name("attention"), map(self._attention_schedule, schedules)),
                f"static const tmac_kernel_set {self._name('set')} = {whole};\n",
            ]
        )


def _designs() -> str:
    ranks = {design: facts["rank"] for design, facts in read_toml(TUNING / "cores.toml").items()} | {"": UNKNOWN_RANK}
    rows = (struct(id=f'"{design}"', rank=rank, is_little=int(rank in LITTLE_RANKS)) for design, rank in ranks.items())
    return _array("tmac_design", "designs", rows)


def registry_source(kernel_sets: Sequence[KernelSet], kcfg_text: str = "") -> str:
    """Defines `tmac_linked_kernels`. The sets are of one architecture, and the runtime picks the best that runs."""
    ranked = sorted(kernel_sets, key=lambda kernel_set: list(ISAS).index(kernel_set.isa.name))
    kcfg = '"' + "".join(f"\\{byte:03o}" for byte in kcfg_text.encode()) + '"' if kcfg_text else "NULL"
    return f"""/* Generated by tmac_py/compiler/registry.py. */
#include "kernels.h"
_Static_assert(TMAC_BATCH_TOKENS <= {BATCH_TOKENS}, "the kernels of dots have room for no more");
_Static_assert(TMAC_BLOCK_POSITIONS == {attention.BLOCK_POSITIONS} && TMAC_MAX_QUERIES == {attention.MAX_QUERIES} &&
               TMAC_POSITION_MULTIPLE == {attention.POSITION_MULTIPLE} && TMAC_GRID_TILE_ROWS == {GRID_TILE_ROWS} &&
               TMAC_PANEL_ROWS == {PANEL_ROWS} && TMAC_PANEL_COLS == {PANEL_COLS} &&
               TMAC_MAX_ROWS_IN_PLACE == {in_place.MAX_ROWS} && TMAC_VECTOR_COLS == {VECTOR_COLS} &&
               TMAC_DELTA_ROWS == {DELTA_ROWS},
               "as the kernels were generated");
{"".join(_SetSource(kernel_set).text() for kernel_set in ranked)}
static const tmac_kernel_set *const sets[] = {{{"".join(f"&{x.isa.symbol}_set, " for x in ranked)}NULL}};
{_designs()}
const tmac_kernels tmac_linked_kernels = {{sets, designs, {kcfg}}};
"""
