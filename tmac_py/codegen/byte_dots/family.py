"""The schedules and the sizes of the `bytes` family."""

from dataclasses import replace
from itertools import product

from tmac_py.codegen.byte_dots.layout import InputLayout, Pack, byte_tile, is_stacked, value_bias
from tmac_py.codegen.family import MAX_NMSE, TILES_IN_FLIGHT, InputFormat, KernelFamily, Size, WeightFormat
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel, KernelFormat, Preparation
from tmac_py.values.scale_format import Offsets
from tmac_py.values.schedule import PHASES, Schedule
from tmac_py.values.variants import Family

_TOKENS_IN_FLIGHT = (2, 4)


class ByteFamily(KernelFamily):
    has_16_bit_inputs = True
    _family = Family.BYTES

    def reads(self, format: KernelFormat) -> bool:
        """Evenly spaced levels with an offset of 0 are not integers, so no byte can hold them."""
        if format.own_levels:
            return format.bits > 2
        return format.bits >= 2 and bool(format.levels) == (format.scale_format.offsets is Offsets.ZERO)

    def takes_batch(self, schedule: Schedule) -> bool:
        return schedule.tokens > 1

    def has(self, isa: Isa, format: KernelFormat, schedule: Schedule) -> bool:
        return any(replace(schedule, prefetch=0) in self.search_space(isa, format, phase) for phase in PHASES)

    def _tilings(self, phase: str) -> list[tuple[int, int]]:
        """The numbers of tiles and of tokens that may be in flight together."""
        return list(product(TILES_IN_FLIGHT, [1]) if phase == "decode" else product([1], _TOKENS_IN_FLIGHT))

    def search_space(self, isa: Isa, format: KernelFormat, phase: str) -> list[Schedule]:
        return [
            Schedule(variant=variant, rows=tiles * byte_tile(isa, format).rows, tokens=tokens, unroll=1, prefetch=0)
            for variant, (tiles, tokens) in product(isa.variants, self._tilings(phase))
            if variant.family is self._family
        ]

    def weight_format(self, isa: Isa, format: KernelFormat) -> WeightFormat:
        pack, plain = Pack(format.bits), byte_tile(isa, format).weight_format
        is_signed = is_stacked(isa, format.value_bits) or (format.bits == 8 and not value_bias(isa, 8))
        return replace(plain, pack_codes=pack.codes, code_flip=128 * is_signed, fields=tuple(pack.fields))

    def input_format(self, isa: Isa, preparation: Preparation) -> InputFormat:
        tokens = InputLayout(isa, preparation, 0).tokens
        return InputFormat(
            tokens=tokens,
            token_multiple=max(_TOKENS_IN_FLIGHT),  # each type of core may read the same batch in tiles of another size
            token=Size.of(lambda groups: InputLayout(isa, preparation, groups).end // tokens),
            max_nmse=MAX_NMSE[preparation.table_bits],
        )

    def min_tokens(self, schedule: Schedule) -> int:
        return min(schedule.tokens, 2)

    def emit_preparation(self, isa: Isa, preparation: Preparation) -> None:
        from tmac_py.codegen.byte_dots.preparation import emit_rounding

        emit_rounding(isa, preparation)

    def emit_product(self, isa: Isa, kernel: Kernel) -> None:
        from tmac_py.codegen.byte_dots.product import BatchProduct, TokenProduct

        (BatchProduct if self.takes_batch(kernel.schedule) else TokenProduct)(isa, kernel).emit()


class BytePairFamily(ByteFamily):
    """For `smmla`, which takes two tokens in one vector. Its results are bit-identical to `ByteFamily`'s."""

    has_16_bit_inputs = False
    _family = Family.BYTE_PAIRS

    def _tilings(self, phase: str) -> list[tuple[int, int]]:
        return [] if phase == "decode" else super()._tilings(phase)
