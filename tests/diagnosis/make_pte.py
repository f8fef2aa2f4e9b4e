"""Wrote hybrid.pte, with executorch 1.4. That package pins its own torch, so the tests read the stored file."""

from pathlib import Path

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower

CONSTANTS = {"get_kv_io_bit_width": 8, "get_vocab_size": 151936, "get_max_seq_len": 512, "get_bos_id": 0}

if __name__ == "__main__":
    methods = {
        name: torch.export.export(torch.nn.Linear(4, 4).eval(), (torch.zeros(tokens, 4),))
        for name, tokens in (("kv_forward", 1), ("prefill_forward", 8))
    }
    constants = CONSTANTS | {"get_use_kv_cache": True, "get_logits_scale": 0.5}
    program = to_edge_transform_and_lower(methods, partitioner=[XnnpackPartitioner()], constant_methods=constants)
    Path(__file__).with_name("hybrid.pte").write_bytes(program.to_executorch().buffer)
