"""Finds a kernel's loop over groups in its assembly, for the cycle model and for the tests that guard it."""

import re
from dataclasses import dataclass

from tmac_py.codegen.dots.layout import BLOCK_COLS
from tmac_py.codegen.planes import PlaneGeometry
from tmac_py.codegen.stacked.layout import TOKENS_IN_REGISTERS
from tmac_py.codegen.tables.layout import block_cols
from tmac_py.values.isa import Isa
from tmac_py.values.kernel import Kernel
from tmac_py.values.schedule import Schedule
from tmac_py.values.variants import CodeLayout, Family

_MULTIPLIES = re.compile(r"(tbl|sdot|smmla|smull|vpmaddubsw|vpdpbusd)\b")
_STORE = re.compile(r"st\w+ [qv{]|vmov\w+ %[yz]mm\d+, .*\(")
_STORE_IN_FRAME = re.compile(r"st\w+ [qv{].*\[(sp|x29)|vmov\w+ %[yz]mm\d+, -?\d*\(%r[sb]p\)")


@dataclass(frozen=True, slots=True)
class _Loop:
    first: int
    last: int

    def contains(self, other: "_Loop") -> bool:
        return self != other and self.first <= other.first and other.last <= self.last


def _parse(assembly: str) -> tuple[list[str], list[_Loop]]:
    labels: dict[str, int] = {}
    instructions: list[str] = []
    loops = []
    for line in (" ".join(line.replace("{vex}", "").split()) for line in assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(instructions)
        elif line and line[0].isalpha():
            if (target := line.split()[-1]).startswith(".LBB") and target in labels:
                loops.append(_Loop(labels[target], len(instructions)))
            instructions.append(line)
    return instructions, loops


def _loops_over_pairs(schedule: Schedule) -> bool:
    return schedule.family is Family.STACKED_PAIRS and schedule.tokens > TOKENS_IN_REGISTERS


def _loops_over_tokens(schedule: Schedule) -> bool:
    return schedule.layout is CodeLayout.BYTES and schedule.tokens > 1


def traced_work(kernel: Kernel, tokens: int) -> int:
    """The multiply-adds of the instructions that `group_trace` gives."""
    schedule, cols = kernel.schedule, kernel.format.group_cols
    covers_batch = schedule.family is Family.DOTS or _loops_over_tokens(schedule)
    cols = max(cols, BLOCK_COLS) if schedule.layout is CodeLayout.BYTES else cols
    return (tokens if covers_batch else schedule.tokens) * schedule.rows * cols


def spill_share(assembly: str, schedule: Schedule | None = None) -> float:
    """The share of the instructions in the innermost multiplying loops that store a vector to the stack."""
    instructions, loops = _parse(assembly)
    bodies = [instructions[x.first : x.last + 1] for x in loops if not any(map(x.contains, loops))]
    hot = [line for body in bodies if any(map(_MULTIPLIES.match, body)) for line in body]
    # Only a loop over tokens has a reason to store: it walks an array of totals.
    spill = _STORE_IN_FRAME if schedule and (_loops_over_pairs(schedule) or _loops_over_tokens(schedule)) else _STORE
    return sum(bool(spill.match(line)) for line in hot) / len(hot)


def group_trace(assembly: str, isa: Isa, kernel: Kernel, tokens: int = 64) -> list[str]:
    """One iteration of the loop over groups, with its inner loops unrolled. A kernel for batches gets `tokens`."""
    instructions, loops = _parse(assembly)
    format, schedule = kernel.format, kernel.schedule

    def multiplies(loop: _Loop) -> bool:
        return any(map(_MULTIPLIES.match, instructions[loop.first : loop.last]))

    def inside(outer: _Loop) -> list[_Loop]:
        nested = [loop for loop in loops if outer.contains(loop)]
        return sorted((x for x in nested if not any(y.contains(x) for y in nested)), key=lambda loop: loop.first)

    def trip_count(loop: _Loop, depth: int) -> int:
        if schedule.family is Family.TABLES:
            cols = block_cols(format.group_cols, format.own_levels)
            in_block = cols // PlaneGeometry.of(isa).chunk_cols // schedule.unroll
            return in_block if in_block > 1 else format.group_cols // cols
        if schedule.layout is CodeLayout.BYTES:
            is_over_tokens = _loops_over_tokens(schedule) and depth == 0 and loop == inside(group_loop)[-1]
            return tokens // schedule.tokens if is_over_tokens else max(2, format.group_cols // BLOCK_COLS)
        if _loops_over_pairs(schedule) and not inside(loop):
            return schedule.tokens // 2
        if schedule.family is not Family.DOTS:
            return format.group_cols // BLOCK_COLS
        if not multiplies(loop):
            return format.group_cols // (2 * PlaneGeometry.of(isa).chunk_cols)
        counts = [
            tokens // schedule.tokens,
            format.group_cols // BLOCK_COLS,
            BLOCK_COLS // (4 * PlaneGeometry.of(isa).quads),
        ]
        return [count for count in counts if count > 1][depth]

    def expand(outer: _Loop, depth: int) -> list[str]:
        trace, at = [], outer.first
        for loop in inside(outer):
            trace += instructions[at : loop.first] + expand(loop, depth + 1) * trip_count(loop, depth)
            at = loop.last + 1
        return trace + instructions[at : outer.last + 1]

    # The loop over groups lies within those over passes, and perhaps over tiles of tokens and super-blocks.
    group_loop = _Loop(-1, len(instructions))
    for _ in range(2 + (schedule.family is Family.STACKED_PAIRS) + format.scale_format.has_super_blocks):
        (group_loop,) = filter(multiplies, inside(group_loop))
    return expand(group_loop, 0)
