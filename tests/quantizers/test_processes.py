"""Two processes against one."""

import os
import socket
import subprocess

import numpy as np
import pytest
from torch.distributed import TCPStore

from tests.support import tmac_command
from tests.support.quantizing import kl_of, run
from tmac_py import TmacError, load_checkpoint
from tmac_py.research import Training

pytestmark = pytest.mark.slow


def in_two_processes(model, folders, *flags):
    """As torchrun starts them, but on a store that listens on loopback alone. They share no folder."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=os.dup(server.fileno()))
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    shared |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_USE_AGENT_STORE": "True", "GLOO_SOCKET_IFNAME": "lo"}
    command = tmac_command("quantize", model, "--bits", 2, "--context", 64, "--calibration", model / "text.txt", *flags)
    processes = [
        subprocess.Popen(
            [*command, "-o", folder], env=os.environ | shared | {"RANK": str(rank)}, stdout=subprocess.PIPE
        )
        for rank, folder in enumerate(folders)
    ]
    try:
        said = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0] and b"Wrote" in said[0] and b"Wrote" not in said[1]


@pytest.mark.parametrize("method", ["efficientqat", "distill"])
def test_two_processes_train_as_one_does_on_the_same_batches(trained, tmp_path, method):
    options = {"method": method, "windows": 8, "own_text": 0, "training": Training(end_to_end_steps=8)}
    alone, halved = (run(trained, tmp_path / str(batch), batch=batch, **options) for batch in (2, 1))
    folders = tmp_path / "first", tmp_path / "second"
    in_two_processes(trained, folders, "--method", method, "--windows", 8, "--end-to-end-steps", 8, "--own-text", 0)
    assert not list(tmp_path.glob("second*"))

    def distance(folder):
        """In the first layer, as the last bits of a sum may tip a code, after which all later ones differ."""
        one, other = (load_checkpoint(x)["model.layers.0.self_attn.q_proj"].dequantize() for x in (alone, folder))
        return np.median(np.abs(one - other)) / np.abs(one).mean()

    assert distance(folders[0]) < 0.3 * distance(halved)
    assert kl_of(trained, folders[0]) < 2.5 * kl_of(trained, alone)  # such a code alone can move it by a third


def test_it_needs_torchrun(trained, tmp_path):
    with pytest.raises(TmacError, match="with torchrun"):
        run(trained, tmp_path / "out", data_parallel=True)
