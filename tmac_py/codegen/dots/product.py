"""The product without tables: each group of a tile is unpacked once, and multiplied by every token of the batch.

for row, token:
    for group:
        total = 0
        for block:
            total += step[token, block] * sum((code[row, col] - midpoint) * q[token, col] for col in block)
        y[token, row] += scale[row, group] * total + offset[row, group] * sum(x[token, group])

The codes are multiplied as they are, and the midpoint is taken off once a group, times the sum of step * q.
"""

from itertools import product

from tmac_py.codegen import ir
from tmac_py.codegen.dots.layout import CODE_BIAS, PairLayout
from tmac_py.codegen.dots.primitives import ACCUMULATORS, DOT_PRIMITIVES
from tmac_py.codegen.dots.transpose import codes_of_planes
from tmac_py.codegen.family import BATCH_TOKENS
from tmac_py.codegen.ir import Expr, Register, StackArray
from tmac_py.codegen.loop_nest import LoopNest, RowVectors
from tmac_py.codegen.planes import HALVES, PlaneGeometry, code_vectors
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel


class DotProduct(LoopNest):
    """A `pair` numbers two tokens of the batch, and a `record` is the offset of their prepared activations."""

    def __init__(self, isa: Isa, kernel: Kernel) -> None:
        self.geometry = PlaneGeometry.of(isa)
        super().__init__(isa, kernel, self.geometry.tile(kernel.format))
        self.vectors, self.chunk_bytes = code_vectors(self.format.bits), self.geometry.chunk_bytes(self.format.bits)
        self.ops = DOT_PRIMITIVES[isa.simd, self.schedule.variant](isa)
        self.layout = PairLayout(isa, self.format.group_cols, self.groups, ir.let)
        self.tile_pairs = self.schedule.tokens // 2
        self.token_tiles = ir.let((self.token_count + self.schedule.tokens - 1) // self.schedule.tokens)
        self.unpacked = StackArray(self.layout.blocks * self.ops.block_slices * 2, self.ops.bytes)
        self.totals = StackArray(BATCH_TOKENS // 2 * len(ACCUMULATORS), self.ops.floats)
        self.code_bias = CODE_BIAS if self.ops.has_16_bit_sums and self.format.bits == 4 else 0

    def begin_pass(self) -> None:
        with ir.repeat(self.token_tiles * self.tile_pairs * len(ACCUMULATORS)) as index:
            self.totals[index] = ir.constant(0, self.ops.floats)

    def _load_planes(self, start: Expr, iteration: Expr) -> dict[tuple[int, int], Expr]:
        """Two chunks, by half of the tile and plane. Their bytes of one plane then fill a row's lane.

        for each vector of a chunk, and each side of its lanes:
            planes[what that side holds][row] = chunk[0][row, side], chunk[1][row, side]
        """
        isa, chunk_bytes, planes = self.isa, self.chunk_bytes, {}
        sides = 2 * self.geometry.lanes
        dtype = f"uint{8 * self.geometry.quads}x{sides}"
        for vector in range(len(self.vectors)):
            offset = start + 2 * iteration * chunk_bytes + vector * isa.vector_bytes
            chunks = [self.weights.load(offset + chunk * chunk_bytes, dtype) for chunk in (0, 1)]
            plane = vector // 2 * 2
            for side in (0, 1):
                order = [chunk * sides + lane + side for lane in range(0, sides, 2) for chunk in (0, 1)]
                holds = (vector % 2, plane + side) if plane + 1 < self.format.bits else (side, plane)
                planes[holds] = ir.let(ir.view(ir.shuffle(chunks, order), self.ops.bytes))
        return planes

    def _unpack(self, start: Expr) -> None:
        """Two chunks give eight slices: slice j is bit j of each of their code bytes."""
        with ir.repeat(self.rolled(self.format.group_cols // (2 * self.geometry.chunk_cols))) as iteration:
            planes = self._load_planes(start, iteration)
            codes = [codes_of_planes([planes[half, plane] for plane in range(self.format.bits)]) for half in HALVES]
            for slice in range(0, 8, 2):
                vectors = [ir.view(codes[half][slice + more], self.ops.bytes) for more, half in product((0, 1), HALVES)]
                for index, vector in enumerate(self.ops.arrange(vectors)):
                    self.unpacked[16 * iteration + 2 * slice + index] = vector

    def _by_row(self, qparams: RowVectors) -> list[Expr]:
        """A scale or an offset for each row, spread over the accumulators' lanes."""
        halves = list(qparams.values())
        return [ir.let(ir.shuffle(halves, [row for row, _ in self.ops.places(i)])) for i in ACCUMULATORS]

    def _by_token(self, offset: Expr) -> list[Expr]:
        """A number of each of the two tokens, spread over the accumulators' lanes."""
        both = self.inputs.load(offset, "float32x2")
        return [ir.shuffle([both], [token for _, token in self.ops.places(i)]) for i in ACCUMULATORS]

    def _initial_sums(self, records: list[Expr], group: Expr, block: Expr) -> list[list[Expr]]:
        """With a bias, sums start at sum(-bias * q), and so wrap round to sum((code - bias) * q), which fits 16
        bits."""
        if not self.code_bias:
            return [[self.ops.empty() for _ in ACCUMULATORS] for _ in records]
        biases = [self._by_token(record + self.layout.bias(group, block)) for record in records]
        return [[ir.view(ir.shuffle([bias], range(8)), "uint16x16") for bias in of_pair] for of_pair in biases]

    def _block_sums(self, records: list[Expr], group: Expr, block: Expr) -> list[list[Expr]]:
        """One block's integer sums, by pair and accumulator."""
        sums = [list(map(Register, initial)) for initial in self._initial_sums(records, group, block)]
        iterations = self.ops.block_slices // 2

        def add_two_slices(iteration: ir.Index) -> None:
            codes = [ir.let(self.unpacked[4 * (block * iterations + iteration) + i]) for i in range(4)]
            for record, of_pair in zip(records, sums, strict=True):
                offset = record + self.layout.rounded(group, block) + 16 * iteration
                updated = self.ops.multiply([register.get() for register in of_pair], codes, self.inputs, offset)
                for register, value in zip(of_pair, updated, strict=True):
                    register.set(value)

        if self.ops.has_few_registers:
            with ir.repeat(self.rolled(iterations)) as iteration:
                add_two_slices(iteration)
        else:
            for iteration in range(iterations):
                add_two_slices(iteration)
        return [[register.get() for register in of_pair] for of_pair in sums]

    def _initial_totals(self, record: Expr, group: Expr) -> list[Register]:
        """A group's totals start with the midpoint's term, and with an offset of -scale / 2 if the group stores
        none."""
        midpoint = (2**self.format.bits - 1) / 2 - self.code_bias
        initial = [x * -midpoint for x in self._by_token(record + self.layout.rounded_sum(group))]
        if self.format.scale_format.implies_half_a_step:
            x_sums = self._by_token(record + self.layout.sum(group))
            initial = [first + x_sum * -0.5 for first, x_sum in zip(initial, x_sums, strict=True)]
        return list(map(Register, initial))

    def add_group(self, start: Expr, group: Expr) -> None:
        self.prefetch(start, self.tile.group_bytes)
        self._unpack(start)
        qparams = list(map(self._by_row, self.group_qparams(start)))
        with ir.repeat(self.token_tiles) as token_tile:
            pairs = [ir.let(token_tile * self.tile_pairs + pair) for pair in range(self.tile_pairs)]
            records = [ir.let(2 * pair * self.token_stride) for pair in pairs]
            group_totals = [self._initial_totals(record, group) for record in records]
            with ir.repeat(self.rolled(self.layout.blocks)) as block:
                for record, of_pair, sums in zip(
                    records, group_totals, self._block_sums(records, group, block), strict=True
                ):
                    steps = self._by_token(record + self.layout.step(group, block))
                    for i, total in enumerate(of_pair):
                        total.set(ir.fma(self.ops.as_floats(sums[i]), steps[i], total.get()))
            for pair, record, of_pair in zip(pairs, records, group_totals, strict=True):
                x_sums = self._by_token(record + self.layout.sum(group))
                for i, group_total in enumerate(of_pair):
                    total = self.totals[pair * len(ACCUMULATORS) + i]
                    total = ir.fma(group_total.get(), qparams[0][i], total) if qparams else total + group_total.get()
                    if self.format.scale_format.has_offsets:
                        total = ir.fma(qparams[1][i], x_sums[i], total)
                    self.totals[pair * len(ACCUMULATORS) + i] = total

    def end_pass(self, tail: Expr, first_row: Expr) -> None:
        row_scales = self._by_row(self.row_qparams(tail, 0, "float32"))
        offsets = [] if self.format.scale_format.per_group else self._by_row(self.row_qparams(tail, 1, "float32"))
        places = [place for i in ACCUMULATORS for place in self.ops.places(i)]
        with ir.repeat((self.token_count + 1) // 2) as pair:
            record = ir.let(2 * pair * self.token_stride)
            y = [self.totals[pair * len(ACCUMULATORS) + i] * row_scales[i] for i in ACCUMULATORS]
            if offsets:
                y = list(map(ir.fma, offsets, self._by_token(record + self.layout.whole_sum), y))
            y = [ir.let(a * b) for a, b in zip(y, self._by_token(record + self.layout.token_scale), strict=True)]
            for token in (1, 0):  # without a second token, the first is written over it
                rows = ir.shuffle(y, [places.index((row, token)) for row in range(self.geometry.tile_rows)])
                self.y.store((ir.minimum(2 * pair + token, self.token_count - 1) * self.y_stride + first_row) * 4, rows)
