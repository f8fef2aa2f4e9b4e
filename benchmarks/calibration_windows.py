"""What more calibration text gains: distill's rounding of DistilGPT2 at 2 bits, by the number of windows.

python -m benchmarks.calibration_windows WIKITEXT_FOLDER [WINDOWS...]
"""

import sys
import tempfile
import time
from pathlib import Path

from tmac_py import research

MODEL = "distilbert/distilgpt2"
RECIPE = {"bits": 2, "group_size": 64, "own_text": 0, "training": research.Training(end_to_end_steps=0), "check": False}


def main(wikitext, *counts):
    for windows in map(int, counts or (8, 16, 32, 64)):
        with tempfile.TemporaryDirectory() as scratch:
            folder, started = Path(scratch, "w2"), time.process_time()
            research.quantize(MODEL, folder, calibration=Path(wikitext, "valid.txt"), windows=windows, **RECIPE)
            seconds = time.process_time() - started
            kl = research.evaluate(folder, Path(wikitext, "test.txt"), windows=8).quantization.kl_divergence
        print(f"{windows} windows: KL {kl:.3f} in {seconds:.0f} s of the CPU", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
