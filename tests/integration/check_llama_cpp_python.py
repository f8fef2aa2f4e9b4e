"""llama-cpp-python takes minutes to build, so this runs only when it is named:

pip install llama-cpp-python && pytest tests/integration/check_llama_cpp_python.py
"""

import json
import subprocess
import sys

import numpy as np

from tests.integration.test_plugin import TEXT, assert_same_predictions, log_softmax


def test_llama_cpp_python(real_q4_0):
    script = """
import json, sys, llama_cpp, tmac_py
def predict():
    model = llama_cpp.Llama(sys.argv[1], logits_all=True, n_threads=2)
    model.eval(tokens := model.tokenize(sys.argv[2].encode()))
    return model.scores[: len(tokens)].tolist()
if sys.argv[3] == "early":
    tmac_py.add_to_llama_cpp()
print(json.dumps(predict()))
try:
    tmac_py.add_to_llama_cpp()
except tmac_py.TmacError as error:
    print(error.cause, file=sys.stderr)
    predict()
"""
    late, early = (
        subprocess.run(
            [sys.executable, "-c", script, real_q4_0, TEXT, when], capture_output=True, text=True, check=True
        )
        for when in ("late", "early")
    )
    assert "has loaded a model already" in late.stderr and "lookup-table" not in late.stderr
    assert_same_predictions(*(log_softmax(np.array(json.loads(x.stdout))) for x in (late, early)), early.stderr)
