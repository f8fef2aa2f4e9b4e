"""The predictions that `tmac compare` uses."""

from tmac_py.nn.predictions import float_predictions, tuned_predictions

__all__ = ["float_predictions", "tuned_predictions"]
