"""What `quantize` has made."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tmac_py.base.tabular import Record, Tabular
from tmac_py.base.text import printable
from tmac_py.checkpoints.checkpoint import Checkpoint
from tmac_py.formats.ggml_types import SOURCE_OF_TYPE
from tmac_py.formats.model_file import open_gguf
from tmac_py.quantizers.held_out import HeldOut


@dataclass(frozen=True, repr=False, kw_only=True)
class Quantization(Tabular):
    folder: Path
    """The checkpoint, or the folder in which the GGUF lies."""
    method: str
    layers: dict[tuple[int, int], int]
    """How many have each pair of bits and group size."""
    average_bits: float
    """Of the quantized layers' codes."""
    bytes: int
    """Of all the weights, on disk."""
    seconds: float
    file: Path | None = None
    """The GGUF."""
    types: dict[str, str] = field(default_factory=dict)
    """Of the GGUF's quantized tensors."""
    held_out: HeldOut | None = None

    def records(self) -> list[Record]:
        if self.types:
            return [{"type": name, "tensors": n} for name, n in Counter(self.types.values()).most_common()]
        return [{"bits": bits, "group_size": size, "layers": n} for (bits, size), n in sorted(self.layers.items())]

    def _title(self) -> str:
        contents = f"{self.bytes / 2**20:.1f} MiB, {self.average_bits:.2f} bits on average"
        return f"Wrote {self.file or self.folder} ({contents}) by {self.method} in {self.seconds:.0f} s"

    def __repr__(self) -> str:
        command = printable(shlex.join(["tmac", "run", str(self.file or self.folder), "-p", "Hello"]))
        return "\n\n".join(map(str, filter(None, [super().__repr__(), self.held_out, f"Try it with: {command}"])))


def result_at(output: Path, method: str, seconds: float, held_out: HeldOut | None) -> Quantization:
    if output.is_dir():
        infos = map((written := Checkpoint(output)).info, written)
        layers, files, types = [(x.bits, x.group_size, x.rows * x.cols) for x in infos], written.weight_files, {}
    else:
        tensors = {
            x: SOURCE_OF_TYPE[x.type_id] for x in open_gguf(output).container.tensors if x.type_id in SOURCE_OF_TYPE
        }
        layers = [(kind.bits, kind.group_size, x.experts * x.shape[-2] * x.shape[-1]) for x, kind in tensors.items()]
        files, types = {output}, {info.name: kind.name for info, kind in tensors.items()}
    return Quantization(
        folder=output if output.is_dir() else output.parent,
        method=method,
        layers=dict(Counter((bits, size) for bits, size, _ in layers)),
        average_bits=sum(bits * weights for bits, _, weights in layers) / sum(weights for _, _, weights in layers),
        bytes=sum(path.stat().st_size for path in files),
        seconds=seconds,
        file=None if output.is_dir() else output,
        types=types,
        held_out=held_out,
    )
