"""Packing in this process, which spares importing torch again, and checkpoints and files changed to be odd."""

import json
import shutil
import subprocess
import warnings

import gguf
import numpy as np
from safetensors.numpy import load_file

from tests.support.weights import save_checkpoint
from tmac_py.convert.options import PackOptions
from tmac_py.formats.model_file import open_gguf, open_model
from tmac_py.llama_build.programs import host_program
from tmac_py.model.argument import identify
from tmac_py.packing.pack import pack_model


def pack(folder, **options):
    """The file, beside the folder, and the warnings."""
    output = folder.with_name(f"{folder.name}.gguf")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pack_model(identify(folder), output, None, PackOptions(**options), None)
    return open_gguf(output), "\n".join(str(warning.message) for warning in caught)


def changed(source, folder, config=None, tensors=None):
    """A tensor given as None is removed."""
    shutil.copytree(source, folder)
    stored, described = load_file(source / "model.safetensors"), json.loads((source / "config.json").read_text())
    stored = {name: value for name, value in (stored | (tensors or {})).items() if value is not None}
    return save_checkpoint(folder, stored, described | (config or {}))


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def llama_tokens(model, text):
    command = [host_program("tmac-tokenize"), model.path]
    return list(map(int, subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout.split()))


def damaged(path, output, ending, *, scale=1.0, zero_points=0.0):
    """A copy in which the tensors whose names end so have their scales multiplied and their zero points raised."""
    model, content = open_model(path), bytearray(path.read_bytes())
    for info in (info for info in model.container.tensors if info.name.endswith(f"{ending}.weight")):
        spec = model.layouts[info.name].spec
        floats = np.frombuffer(content, "<f4", spec.float_count, info.offset + spec.code_bytes).reshape(-1, 2, 8)
        floats[:, 1] += zero_points * floats[:, 0]
        floats *= scale
    output.write_bytes(content)
    return output


def random_adapter(path):
    """For the tiny model."""
    writer, rng = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4)
    for name, shape in (("a", (4, 256)), ("b", (128, 4))):
        writer.add_tensor(f"blk.1.ffn_down.weight.lora_{name}", rng.standard_normal(shape, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return path
