"""The C source that tells the runtime of the linked kernels, in the terms of kernels/runtime/kernels.h."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from tmac_py.base.resources import TUNING, read_toml
from tmac_py.codegen.defaults import layouts_of, left_to_ggml
from tmac_py.codegen.families import FAMILIES
from tmac_py.codegen.family import BATCH_TOKENS, Size
from tmac_py.codegen.kernel_set import Default, KernelSet
from tmac_py.codegen.stated import attention_kernels, in_place_kernel, stated
from tmac_py.codegen.symbols import symbol_of
from tmac_py.formats.cpuinfo import LITTLE_RANKS, UNKNOWN_RANK
from tmac_py.native.c_text import braces, format_struct, struct
from tmac_py.values import attention, in_place
from tmac_py.values.attention import CacheType, Stage
from tmac_py.values.isa import ISAS
from tmac_py.values.kernel import ALL_FORMATS, Kernel, Preparation
from tmac_py.values.schedule import MAX_PREFETCH_BYTES
from tmac_py.values.stock import STOCK_SOURCES


def _size(size: Size) -> str:
    return struct(**asdict(size))


def _array(kind: str, name: str, rows: Iterable[str]) -> str:
    """Nothing refers to some arrays of a set without kernels."""
    head = f"__attribute__((unused)) static const {kind} {name}[] = {{\n"
    return head + "".join(f"    {row},\n" for row in rows) + "    {0},\n};\n"


class _SetSource:
    def __init__(self, kernel_set: KernelSet) -> None:
        self.set, self.isa, self.kernels = kernel_set, kernel_set.isa, kernel_set.kernels
        self.formats = list(dict.fromkeys(map(self._format, sorted(self.kernels, key=self._rank))))
        self.preparations = sorted({kernel.preparation for kernel in self.kernels}, key=str)
        self._numbers = {kernel: number for number, kernel in enumerate(self.kernels)}

    def _rank(self, kernel: Kernel) -> tuple[int, bool]:
        """The runtime takes the first format that can hold a tensor."""
        return ALL_FORMATS.index(kernel.format), kernel.schedule.layout is not layouts_of(self.isa, kernel.format)[0]

    def _name(self, array: str) -> str:
        return f"{self.isa.symbol}_{array}"

    def _pointer(self, kernel: Kernel) -> str:
        return f"&{self._name('kernels')}[{self._numbers[kernel]}]"

    def _format(self, kernel: Kernel) -> str:
        format = kernel.format
        stored = FAMILIES[kernel.schedule.family].weight_format(self.isa, format)
        layout, fields = f"TMAC_LAYOUT_{kernel.schedule.layout.name}", braces(map(braces, stored.fields))
        spelt = {"layout": layout, "tile": _size(stored.tile), "fields": fields, "of": format_struct(format)}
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
            format=f"&{self._name('formats')}[{self.formats.index(self._format(kernel))}]",
            preparation=f"&{self._name('preparations')}[{self.preparations.index(kernel.preparation)}]",
            rows=schedule.rows,
            tokens=schedule.tokens,
            takes_batch=int(family.takes_batch(schedule)),
            min_tokens=family.min_tokens(schedule),
            edge=self._pointer(self.set.edge_of(kernel)),
        )

    def _default(self, default: Default) -> str:
        kernels = braces(map(self._pointer, default.kernels))
        return struct(designs=f'"{" ".join(default.designs)}"', kernels=kernels, prefetch_bytes=default.prefetch)

    def _attention(self) -> str:
        def symbols(stage: Stage, cache: CacheType | None = None) -> list[str]:
            return [symbol_of(self.isa, x) for x in attention_kernels(self.isa) if (x.stage, x.cache) == (stage, cache)]

        caches = ([x.block_cols, braces(symbols(Stage.SCORE, x)), braces(symbols(Stage.MIX, x))] for x in CacheType)
        return struct(
            caches=braces(map(braces, caches)),
            cap=symbols(Stage.CAP)[0],
            weigh=symbols(Stage.WEIGH)[0],
            wins_long_batches=int(stated(self.isa)["attention"].get("wins_long_batches", False)),
        )

    def _for_ggml(self) -> tuple[list[str], dict[str, str]]:
        """The declarations, and the members of the set."""
        if not self.set.serves_ggml:
            return [], {}
        isa, product = self.isa, in_place_kernel(self.isa)
        lines = [f"tmac_{'rows' if x.cache else x.stage}_fn {symbol_of(isa, x)};\n" for x in attention_kernels(isa)]
        return [*lines, f"tmac_in_place_fn {symbol_of(isa, product)};\n"], {
            "attention": self._attention(),
            "in_place": struct(run=symbol_of(isa, product), rows=product.rows, block_cols=in_place.BLOCK_COLS),
        }

    def text(self) -> str:
        words = {"needs": sorted(self.isa.needs), "bases": [base.name for base in self.isa.lineage[1:]]}
        lists = {self._name(name): braces([*(f'"{x}"' for x in own), "NULL"]) for name, own in words.items()}
        declarations, for_ggml = self._for_ggml()
        whole = struct(
            isa=f'"{self.isa.name}"',
            **{array: self._name(array) for array in ("bases", "needs", "formats", "kernels", "defaults")},
            **for_ggml,
            kernel_count=len(self.kernels),
            max_prefetch_bytes=MAX_PREFETCH_BYTES,
            left_to_ggml=" | ".join(f"1u << {STOCK_SOURCES[name].number}" for name in left_to_ggml(self.isa)) or 0,
        )
        return "".join(
            [
                *(f"tmac_prepare_fn {symbol_of(self.isa, preparation)};\n" for preparation in self.preparations),
                *(f"tmac_product_fn {symbol_of(self.isa, kernel)};\n" for kernel in self.kernels),
                *declarations,
                *(f"static const char *const {name}[] = {own};\n" for name, own in lists.items()),
                _array("tmac_weight_format", self._name("formats"), self.formats),
                _array("tmac_preparation", self._name("preparations"), map(self._preparation, self.preparations)),
                _array("tmac_kernel", self._name("kernels"), map(self._kernel, self.kernels)),
                _array("tmac_default", self._name("defaults"), map(self._default, self.set.defaults)),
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
    return f"""/* Generated by tmac_py/native/registry.py. */
#include "kernels.h"
_Static_assert(TMAC_BATCH_TOKENS <= {BATCH_TOKENS}, "the kernels of dots have room for no more");
_Static_assert(TMAC_BLOCK_POSITIONS == {attention.BLOCK_POSITIONS} && TMAC_MAX_HEADS == {attention.MAX_HEADS} &&
               TMAC_POSITION_MULTIPLE == {attention.POSITION_MULTIPLE} && TMAC_MAX_ROWS_IN_PLACE == {in_place.MAX_ROWS},
               "as the kernels were generated");
{"".join(_SetSource(kernel_set).text() for kernel_set in ranked)}
static const tmac_kernel_set *const sets[] = {{{"".join(f"&{x.isa.symbol}_set, " for x in ranked)}NULL}};
{_designs()}
const tmac_kernels tmac_linked_kernels = {{sets, designs, {kcfg}}};
"""
