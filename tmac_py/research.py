"""The research loop: quantize, measure quality and speed, and look inside. docs/research.md shows it in use."""

from tmac_py.bench.speed import Speed, speed
from tmac_py.evaluation.evaluate import Evaluation, evaluate
from tmac_py.evaluation.plot import plot
from tmac_py.evaluation.sensitivity import Sensitivity, sensitivity
from tmac_py.quantizers.custom_method import Layer
from tmac_py.quantizers.plan import Plan
from tmac_py.quantizers.quantize import quantize
from tmac_py.quantizers.recipe import Training
from tmac_py.quantizers.result import Quantization
from tmac_py.tuner.trials import Trials, read_trials
from tmac_py.workflows.comparison import compare
from tmac_py.workflows.comparison_result import Comparison
from tmac_py.workflows.kernel_listing import kernel_source

__all__ = [
    "Comparison",
    "Evaluation",
    "Layer",
    "Plan",
    "Quantization",
    "Sensitivity",
    "Speed",
    "Training",
    "Trials",
    "compare",
    "evaluate",
    "kernel_source",
    "plot",
    "quantize",
    "read_trials",
    "sensitivity",
    "speed",
]
