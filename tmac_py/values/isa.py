"""The instruction sets that kernels are generated for."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self

from tmac_py.base.errors import Fault
from tmac_py.base.system import LINUX
from tmac_py.values.instructions import Instruction
from tmac_py.values.variants import ByteVariant, DotVariant, Splitting, StackedVariant, Summing, TableVariant, Variant


@dataclass(frozen=True, slots=True, kw_only=True)
class Isa:
    name: str
    arch: str
    needs: frozenset[str]
    """Words of /proc/cpuinfo that every core must list."""
    base_cpu: str
    extensions: tuple[str, ...]
    """LLVM features on top of `base_cpu`. Never a core's name, which could bring in SVE."""
    simd: str
    """The vector unit, which selects each family's primitives and geometry."""
    vector_bytes: int
    byte_dot: Instruction
    """The instruction that the `bytes` family multiplies with."""
    variants: tuple[Variant, ...]
    wider_bytes: int = 0
    """The size of the vectors for panels and for attention, if those are wider than `vector_bytes`."""
    base: "Isa | None" = None
    """An instruction set whose every schedule runs here too. Its code, its defaults and its tunings are inherited."""
    system: str = LINUX
    """The operating system, for the object format and the calling convention. Schedules do not depend on it."""

    def on(self, system: str) -> Self:
        return replace(self, system=system)

    def extended(
        self,
        name: str,
        *,
        needs: Set[str],
        extensions: tuple[str, ...],
        variants: Sequence[Variant] = (),
        **changes: Any,
    ) -> Self:
        """A new instruction set with this one as its base. `needs`, `extensions` and `variants` add to the base's."""
        return replace(
            self,
            name=name,
            base=self,
            needs=self.needs | needs,
            extensions=(*self.extensions, *extensions),
            variants=(*self.variants, *variants),
            **changes,
        )

    @property
    def at_full_width(self) -> Self:
        return replace(self, vector_bytes=self.wider_bytes or self.vector_bytes)

    @property
    def lineage(self) -> list["Isa"]:
        """This one, its base, and so on."""
        return [self, *(self.base.on(self.system).lineage if self.base else ())]

    def inherits_from(self, other: "Isa") -> bool:
        return other.name in (isa.name for isa in self.lineage)

    @property
    def symbol(self) -> str:
        return self.name.replace("-", "_")


def _neon_variants(summing: Summing) -> tuple[Variant, ...]:
    return (
        *(TableVariant(summing, splitting) for splitting in (Splitting.INSERT, Splitting.SELECT, Splitting.MASK)),
        TableVariant(summing, is_pipelined=True),
        TableVariant(summing, is_unpaired=True),
        TableVariant(summing, is_pipelined=True, is_unpaired=True),
    )


_AVX2_WORDS = frozenset({"avx2", "fma", "f16c", "bmi2"})
_AVX512_WORDS = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd", "avx512_vnni"})

AVX2 = Isa(
    name="avx2",
    arch="x86_64",
    needs=_AVX2_WORDS,
    base_cpu="x86-64-v3",
    extensions=(),
    simd="avx2",
    vector_bytes=32,
    byte_dot=Instruction.VPMADDUBSW,
    variants=(TableVariant(Summing.PAIRS), DotVariant(), ByteVariant()),
)
AVX_VNNI = AVX2.extended("avx-vnni", needs={"avx_vnni"}, extensions=("avxvnni",), byte_dot=Instruction.VPDPBUSD)
AVX512_NO_VBMI = AVX2.extended(
    "avx512-novbmi",
    needs=_AVX512_WORDS,
    extensions=("avx512vnni",),
    base_cpu="x86-64-v4",
    byte_dot=Instruction.VPDPBUSD,
    wider_bytes=64,
)
AVX512 = Isa(
    name="avx512",
    arch="x86_64",
    needs=_AVX2_WORDS | _AVX512_WORDS | {"avx512vbmi"},
    base_cpu="x86-64-v4",
    extensions=("avx512vbmi", "avx512vnni"),
    simd="avx512",
    vector_bytes=64,
    byte_dot=Instruction.VPDPBUSD,
    variants=(TableVariant(Summing.DOT), TableVariant(Summing.PAIRS), DotVariant(), ByteVariant()),
)
NEON = Isa(
    name="neon",
    arch="aarch64",
    needs=frozenset({"asimd"}),
    base_cpu="generic",
    extensions=(),
    simd="neon",
    vector_bytes=16,
    byte_dot=Instruction.SMLAL,
    variants=(*_neon_variants(Summing.PAIRS), ByteVariant(), ByteVariant(is_unpaired=True)),
)
NEON_DOTPROD = replace(
    NEON,
    name="neon-dotprod",
    needs=NEON.needs | {"asimddp", "asimdhp"},
    extensions=("dotprod", "fullfp16"),
    byte_dot=Instruction.SDOT,
    variants=(
        *_neon_variants(Summing.DOT),
        TableVariant(Summing.PAIRS),
        DotVariant(),
        StackedVariant(),
        StackedVariant(is_unpaired=True),
        ByteVariant(),
        ByteVariant(is_unpaired=True),
    ),
)
NEON_I8MM = NEON_DOTPROD.extended(
    "neon-i8mm",
    needs={"i8mm", "asimdfhm"},  # every known core with the first has the second
    extensions=("i8mm", "fp16fml"),
    variants=(DotVariant(uses_mmla=True), StackedVariant(uses_mmla=True), ByteVariant(uses_mmla=True)),
)
ISAS = {isa.name: isa for isa in (AVX512, AVX512_NO_VBMI, AVX_VNNI, AVX2, NEON_I8MM, NEON_DOTPROD, NEON)}  # best first
VARIANTS = {str(variant): variant for isa in ISAS.values() for variant in isa.variants}


def isas_of(arch: str) -> list[Isa]:
    """The best first. Every CPU that tmac supports has the last."""
    return [isa for isa in ISAS.values() if isa.arch == arch]


def best_isa(arch: str, features: Set[str]) -> Isa:
    candidates = isas_of(arch)
    for isa in candidates:
        if isa.needs <= features:
            return isa
    lack = f"lacks {', '.join(sorted(candidates[-1].needs - features))}" if candidates else f"is {arch}"
    raise Fault(
        "cpu-features",
        f"The kernels need x86-64 with AVX2 or 64-bit ARM with NEON, and this CPU {lack}",
        "Use another machine or --device; in a virtual machine, pass the host's CPU features through",
    )
