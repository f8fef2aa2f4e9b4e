"""Quick runs of `quantize` and `evaluate` on the `trained` model."""

from hashlib import sha256
from itertools import count

import torch

from tmac_py.research import evaluate, quantize


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def run(model, output, **options):
    usual = {"method": "gptq", "bits": 2, "calibration": model / "text.txt", "windows": 32, "context": 64}
    usual |= {"check": False} | ({} if options.get("method") == "distill" else {"own_text": 0})
    return quantize(model, output, **usual | options).folder


def run_to_gguf(model, output, **options):
    usual = {"method": "gptq", "calibration": model / "text.txt", "windows": 4, "context": 64, "own_text": 0}
    return quantize(model, output, **usual | options)


def score(model, folder, **options):
    return evaluate(folder, model / "text.txt", context=64, **options)


def kl_of(model, folder):
    return score(model, folder).quantization.kl_divergence


def digest_of(folder):
    return sha256((folder / "model.safetensors").read_bytes()).hexdigest()


def interrupt(monkeypatch, owner, name, after):
    calls, original = count(), getattr(owner, name)

    def failing(*arguments):
        if next(calls) == after:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)
    return calls
