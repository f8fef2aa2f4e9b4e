"""The instruction sets that kernels are generated for."""

from collections.abc import Set
from dataclasses import dataclass, replace

from tmac_py.errors import TmacError


@dataclass(frozen=True, slots=True, kw_only=True)
class Isa:
    name: str
    arch: str
    needs: frozenset[str]
    """Words of /proc/cpuinfo that every core must list."""
    base_cpu: str
    extensions: tuple[str, ...]
    """LLVM features on top of `base_cpu`. Never a core's name, which could bring in SVE."""
    lanes: int
    """Rows in one vector."""
    quads: int
    """Tables, of four columns each, that one lookup spans."""
    variants: tuple[str, ...]

    @property
    def family(self) -> str:
        return self.name.partition("-")[0]

    @property
    def tile_rows(self) -> int:
        return 2 * self.lanes

    @property
    def vector_bytes(self) -> int:
        return self.lanes * 2 * self.quads

    @property
    def chunk_cols(self) -> int:
        """Columns that one code byte spans, with its two nibbles."""
        return 8 * self.quads


_AVX2_WORDS = frozenset({"avx2", "fma", "f16c", "bmi2"})
_AVX512_WORDS = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd", "avx512vbmi", "avx512_vnni"})
_IN_ORDER = ("pipelined", "unpaired", "pipelined-unpaired")

AVX2 = Isa(
    name="avx2",
    arch="x86_64",
    needs=_AVX2_WORDS,
    base_cpu="x86-64-v3",
    extensions=(),
    lanes=16,
    quads=1,
    variants=("pairs", "direct"),
)
AVX512 = Isa(
    name="avx512",
    arch="x86_64",
    needs=_AVX2_WORDS | _AVX512_WORDS,
    base_cpu="x86-64-v4",
    extensions=("avx512vbmi", "avx512vnni"),
    lanes=16,
    quads=2,
    variants=("dot", "pairs"),
)
NEON = Isa(
    name="neon",
    arch="aarch64",
    needs=frozenset({"asimd"}),
    base_cpu="generic",
    extensions=(),
    lanes=4,
    quads=2,
    variants=("pairs", "pairs-select", "pairs-mask", *(f"pairs-{words}" for words in _IN_ORDER)),
)
NEON_DOTPROD = Isa(
    name="neon-dotprod",
    arch="aarch64",
    needs=frozenset({"asimd", "asimddp", "asimdhp"}),
    base_cpu="generic",
    extensions=("dotprod", "fullfp16"),
    lanes=4,
    quads=2,
    variants=("dot", "dot-select", "dot-mask", *(f"dot-{words}" for words in _IN_ORDER), "pairs", "direct"),
)
NEON_I8MM = replace(
    NEON_DOTPROD,
    name="neon-i8mm",
    needs=NEON_DOTPROD.needs | {"i8mm"},
    extensions=(*NEON_DOTPROD.extensions, "i8mm"),
    variants=(*NEON_DOTPROD.variants, "direct-mmla"),
)
ISAS = {isa.name: isa for isa in (AVX512, AVX2, NEON_I8MM, NEON_DOTPROD, NEON)}  # best first


def best_isa(arch: str, features: Set[str]) -> Isa:
    candidates = [isa for isa in ISAS.values() if isa.arch == arch]
    for isa in candidates:
        if isa.needs <= features:
            return isa
    lack = f"lacks {', '.join(sorted(candidates[-1].needs - features))}" if candidates else f"is {arch}"
    raise TmacError(
        f"The kernels need x86-64 with AVX2 or 64-bit ARM with NEON, and this CPU {lack}",
        "Use another machine or --device; in a virtual machine, pass the host's CPU features through",
    )
