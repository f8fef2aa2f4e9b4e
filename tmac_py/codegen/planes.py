"""The bit-plane layout, which `tables` and `dots` read. kernels/runtime/layouts/planes.c writes them.

A group's codes are chunks. Each is `chunk_cols` columns of the tile's rows, as the vectors that `code_vectors` lists.
Where rows have levels of their own, no planes are paired: each is stored as an odd last one is.
"""

from dataclasses import dataclass, replace

from tmac_py.codegen.family import WeightFormat
from tmac_py.codegen.tile import Tile
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import KernelFormat

MAX_BITS = 4
HALVES = (0, 1)  # a tile is two vectors of rows

PlaneValues = tuple[int, int]
"""The multipliers of the two halves of a row's lane: 2**plane, or 0 where that half belongs to another row."""


def code_vectors(bits: int) -> list[dict[int, PlaneValues]]:
    """What each vector of a chunk holds, for each half of the tile that it serves.

    Planes come in pairs, a vector for each half. An odd last plane has one vector, which the two halves share.
    """
    vectors = [{half: (1 << plane, 2 << plane)} for plane in range(0, bits - 1, 2) for half in HALVES]
    top = 1 << (bits - 1)
    return [*vectors, {0: (top, 0), 1: (0, top)}] if bits % 2 else vectors


@dataclass(frozen=True, slots=True)
class PlaneGeometry:
    lanes: int
    """Rows in one vector."""
    quads: int
    """The quads, each with its own table, that one lookup instruction covers."""

    @staticmethod
    def of(isa: Isa) -> "PlaneGeometry":
        return _GEOMETRIES[isa.simd]

    @property
    def tile_rows(self) -> int:
        return len(HALVES) * self.lanes

    @property
    def chunk_cols(self) -> int:
        """Columns that one code byte spans, with its two nibbles."""
        return 8 * self.quads

    def chunk_bytes(self, bits: int) -> int:
        return self.tile_rows * self.chunk_cols * bits // 8

    def tile(self, format: KernelFormat) -> Tile:
        return Tile(format, self.lanes, len(HALVES))

    def weight_format(self, format: KernelFormat) -> WeightFormat:
        """A pipelined kernel loads one chunk too many."""
        plain = self.tile(format).weight_format
        paired = 0 if format.has_row_levels else format.bits // 2 * 2
        overread = self.chunk_bytes(format.bits)
        return replace(plain, lookup_quads=self.quads, paired_planes=paired, overread_bytes=overread)


_GEOMETRIES = {"avx2": PlaneGeometry(16, 1), "avx512": PlaneGeometry(16, 2), "neon": PlaneGeometry(4, 2)}


def fits_planes(format: KernelFormat) -> bool:
    return format.bits <= MAX_BITS and format.is_even
