"""The folder beside the output where a run keeps what it has finished, so that the same command resumes it."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from filelock import lock_descriptor
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tmac_py.base import files
from tmac_py.base.errors import InputError, RuinedError
from tmac_py.checkpoints import bit_packing
from tmac_py.checkpoints.writer import save_tensors
from tmac_py.formats.block_weight import BLOCK_TYPES, BlockWeight
from tmac_py.formats.ggml_types import TYPE_NAMES
from tmac_py.quantizers.layers import Weight
from tmac_py.quantizers.processes import SINGLE_PROCESS, Processes
from tmac_py.values.weights import Array, QuantizedWeight

_VERSION = 1
_RUN = "tmac-run.json"

QParams = tuple[Array, Array]
"""Scales and zero points; or of a block type, scales and minimums."""


def check_output(output: Path) -> None:
    is_empty_folder = output.is_dir() and output.suffix.lower() != ".gguf" and not any(output.iterdir())
    if output.exists() and not is_empty_folder:
        raise InputError(f"{output} already exists", "Delete it, or choose another name for the output")
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"{output.parent} is not a folder that can be written to", "Create it, or choose another")


class Workspace:
    """Only the first process touches the folder, so the others need not share a disk with it."""

    def __init__(self, output: Path, processes: Processes = SINGLE_PROCESS) -> None:
        self.output, self.folder, self.processes = output, output.with_name(f"{output.name}.partial"), processes

    @contextmanager
    def locked(self, run: dict[str, Any], resumes: bool = True) -> Iterator[None]:
        """Creates and locks the folder. `run` has the settings that an unfinished run there must match."""
        if not self.processes.is_rank_zero:
            yield
            return
        self.folder.mkdir(0o700, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            if not lock_descriptor(descriptor, blocking=False):
                raise InputError(f"Another tmac is writing {self.output}", "Wait for it, or stop it")
            self._claim({"version": _VERSION, **run})
            for path in () if resumes else self.folder.glob("*.safetensors"):
                path.unlink()
            try:
                yield
            except RuinedError:
                resumes = False  # the remedy is another command
                raise
            finally:
                if self.folder.exists() and not (resumes and any(self.folder.glob("*.safetensors"))):
                    shutil.rmtree(self.folder)  # nothing to resume, so nothing to stand in the next run's way
        finally:
            os.close(descriptor)

    def _claim(self, run: dict[str, Any]) -> None:
        if all(path.match(f".{_RUN}.*.partial") for path in self.folder.iterdir()):
            files.write_text(self.folder / _RUN, json.dumps(run))
        if not (self.folder / _RUN).is_file():
            raise InputError(f"{self.folder} is in the way", "Move it, or choose another name for the output")
        before = files.read_json(self.folder / _RUN)
        if changed := [key for key, value in json.loads(json.dumps(run)).items() if before.get(key) != value]:
            raise InputError(
                f"{self.folder} holds an unfinished run with another {changed[0]}",
                "Repeat that command to resume it, or delete the folder",
            )

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}.safetensors"

    def has(self, name: str) -> bool:
        return self.processes.from_rank_zero(self._path(name).is_file)

    def save(self, name: str, arrays: dict[str, Array]) -> None:
        if not self.processes.is_rank_zero:
            return
        with files.replacing(self._path(name)) as temporary:
            save_tensors({key: np.asarray(array, order="C") for key, array in arrays.items()}, temporary)

    def load(self, name: str) -> dict[str, Array]:
        return self.processes.from_rank_zero(lambda: self._read(name))

    def _read(self, name: str) -> dict[str, Array]:
        try:
            return load_file(self._path(name))
        except SafetensorError:
            raise InputError(f"{self._path(name)} is damaged", f"Delete {self.folder}, and start again") from None

    def save_weight(self, name: str, weight: Weight) -> None:
        if isinstance(weight, BlockWeight):
            parts = {field.name: getattr(weight, field.name) for field in fields(weight)}
            self.save(name, parts | {"kind": np.array(weight.kind.type_id)})
            return
        arrays = {"scales": weight.scales, "zero_points": weight.zero_points, "bits": np.array(weight.bits)}
        arrays |= {} if weight.g_idx is None else {"g_idx": weight.g_idx}
        arrays |= {} if weight.levels is None else {"levels": weight.levels}
        self.save(name, {"words": bit_packing.pack_rows(weight.codes, weight.bits), **arrays})

    def weight(self, name: str, qparams: QParams | None = None) -> Weight:
        if "kind" in (saved := self.load(name)):
            kind = BLOCK_TYPES[TYPE_NAMES[int(saved.pop("kind"))]]
            return BlockWeight(kind, **saved | dict(zip(("scales", "minimums"), qparams or (), strict=False)))
        codes = bit_packing.unpack_rows(saved["words"], bits := int(saved["bits"]))
        scales, zero_points = qparams or (saved["scales"], saved["zero_points"])
        return QuantizedWeight(codes, scales, zero_points, bits, g_idx=saved.get("g_idx"), levels=saved.get("levels"))

    def finish(self, write: Callable[[Path], None]) -> None:
        """The output appears whole or not at all."""
        result = self.folder / "result"
        shutil.rmtree(result, ignore_errors=True)
        result.mkdir()
        write(result)
        for path in result.iterdir():
            with path.open("rb") as written:
                os.fsync(written.fileno())
        self._deliver(result)

    def finish_file(self, write: Callable[[Path], None]) -> None:
        write(result := self.folder / self.output.name)
        self._deliver(result)

    def _deliver(self, result: Path) -> None:
        check_output(self.output)
        result.rename(self.output)
        shutil.rmtree(self.folder)
