"""A GGUF's logits from llama.cpp on this machine, on the kernels that a tuning chooses."""

import os
import subprocess
import tempfile
from collections.abc import Iterator

import numpy as np

from tmac_py.codegen.kernel_set import KernelSet
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.local import Host
from tmac_py.devices.process import Outcome, shell_status
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.kcfg import KCFG_VARIABLE
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.kernel_choice import preferred_matrices
from tmac_py.llama_run.run_record import ASK_FOR_RECORD, confirm_kernels
from tmac_py.values.tuning import Tuning
from tmac_py.values.weights import Array


def window_logits(model: ModelFile, windows: Array, tuning: Tuning, kernels: KernelSet) -> Iterator[Array]:
    """[position, token] for each window, without its last position."""
    host, program = Host(), build_program("tmac-logits", kernels)
    environment = {name: value for name, value in os.environ.items() if name != KCFG_VARIABLE} | ASK_FOR_RECORD
    shape = windows.shape[1] - 1, model.vocabulary_size
    with (
        holding_tuning(host, tuning, model.unrecorded_tilings) as tuned,
        tempfile.TemporaryFile() as tokens,
        tempfile.TemporaryFile() as log,
    ):
        tokens.write(windows.astype(np.int32).tobytes())
        tokens.seek(0)
        command = [str(program), str(model.path), str(windows.shape[1])]
        with subprocess.Popen(
            command, stdin=tokens, stdout=subprocess.PIPE, stderr=log, env=environment | tuned
        ) as run:
            assert run.stdout
            for _ in windows:
                if len(data := run.stdout.read(4 * shape[0] * shape[1])) < 4 * shape[0] * shape[1]:
                    break
                yield np.frombuffer(data, np.float32).reshape(shape)
            run.stdout.read()
        log.seek(0)
        outcome = Outcome.of(shell_status(run.returncode), None, b"", log.read())
    if outcome.status:
        raise diagnose(outcome, "llama.cpp")
    confirm_kernels(outcome, model, is_expected=bool(preferred_matrices(model, host.description, tuning)))
