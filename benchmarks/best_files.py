"""`tmac quantize --size` against llama-quantize with an importance matrix, at its best type of no larger size.

python -m benchmarks.best_files smollm2|gpt2|granite WIKITEXT_FOLDER WORK_FOLDER

What WORK_FOLDER holds already is not made again. Each of our files is also run in the llama-perplexity on the PATH.
"""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from benchmarks import unlike_texts
from tmac_py import research
from tmac_py.base.files import read_text
from tmac_py.llama_run.llama_quantize import float16_file, importance_matrix, quantized_file
from tmac_py.model.argument import identify
from tmac_py.nn.open_checkpoint import float_checkpoint

WINDOWS = {"wikitext": 32, "code": 8, "chat": 8}
WINDOWS_ON_GGML = 8


@dataclass(frozen=True)
class Study:
    model: str
    sizes: tuple[float | str, ...]
    """In MiB, or that of one of llama-quantize's types."""
    peers: tuple[str, ...]
    method: str | None = None
    peers_windows: int = 128


STUDIES = {
    "smollm2": Study(unlike_texts.MODEL, (87, 75), ("IQ1_S", "IQ2_M", "Q2_K", "IQ4_XS", "Q4_0", "Q3_K_M", "Q4_K_M")),
    "gpt2": Study(
        "openai-community/gpt2",
        ("Q2_K", "Q3_K_M", "Q4_K_M"),
        ("IQ3_XXS", "Q2_K", "IQ3_M", "Q3_K_M", "IQ4_XS", "Q4_K_M"),
    ),
    "granite": Study("ibm-granite/granite-3.1-1b-a400m-instruct", ("Q4_K_M",), ("Q4_K_M",), "gptq", 32),
}


def peers_of(study, calibration):
    floats = float16_file(float_checkpoint(identify(study.model)))
    importance = importance_matrix(floats, read_text(calibration, 64), study.peers_windows, 512)
    return {kind: quantized_file(floats, importance, kind) for kind in study.peers}


def our_file(study, size, peers, calibration, folder):
    mib = peers[size].stat().st_size / 2**20 if size in peers else size
    if not (path := folder / f"{size}.gguf").exists():
        print(research.quantize(study.model, path, method=study.method, size=mib, calibration=calibration))
    return path, mib


def stock_perplexity(path, text):
    command = ["llama-perplexity", "-m", path, "-f", text, "-c", "512", "--chunks", "2", "-t", "1"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return float(re.search(r"PPL = ([\d.]+)", said)[1])


def scored(study, files, text, windows, saved, kcfg=None):
    rows = json.loads(saved.read_text()) if saved.exists() else {}
    if new := {label: path for label, path in files.items() if label not in rows}:
        found = research.compare(study.model, text, new, types=(), windows=windows, rounds=0, kcfg=kcfg)
        rows |= {row["label"]: {key: row[key] for key in ("size_mib", "kl_divergence")} for row in found.rows}
        saved.write_text(json.dumps(rows))
    return rows


def main(name, wikitext, work):
    study, calibration, folder = STUDIES[name], Path(wikitext, "valid.txt"), Path(work, name)
    folder.mkdir(parents=True, exist_ok=True)
    texts = {"wikitext": Path(wikitext, "test.txt")} | unlike_texts.written_to(Path(work))
    peers = peers_of(study, calibration)
    ours = {f"tmac, {size}": our_file(study, size, peers, calibration, folder) for size in study.sizes}
    files = peers | {label: path for label, (path, _) in ours.items()}
    scores = {kind: scored(study, files, text, WINDOWS[kind], folder / f"{kind}.json") for kind, text in texts.items()}
    (on_ggml := folder / "ggml.ini").write_text("[tmac]\nkernels = ggml\n")
    scores["on ggml"] = scored(study, files, texts["wikitext"], WINDOWS_ON_GGML, folder / "ggml.json", on_ggml)
    rows = [[x, scores["code"][x]["size_mib"], *(own[x]["kl_divergence"] for own in scores.values())] for x in files]
    print(tabulate(sorted(rows, key=lambda row: row[1]), ["file", "MiB", *scores], floatfmt=".4g"))
    for label, (path, mib) in ours.items():
        fitting = [x for x in peers if peers[x].stat().st_size <= mib * 2**20]
        ratios = [
            f"{kind} {own[label]['kl_divergence'] / min(own[x]['kl_divergence'] for x in fitting):.2f}"
            for kind, own in scores.items()
            if fitting
        ]
        print(f"{label}: KL over the best peer's: {', '.join(ratios) or 'none is as small'}")
        print(f"  perplexity of two windows in unmodified llama.cpp: {stock_perplexity(path, texts['wikitext'])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
