"""The kernels, written in TVM IR. Only `compile`, and the modules that it uses, import TVM."""
