"""The kernels, written in TVM IR. Only `compile`, and the emitters that it uses, import TVM."""
