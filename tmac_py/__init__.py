"""Fast CPU kernels for quantized LLMs. The names in `__all__` are the public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tmac_py.base import system as _system
from tmac_py.base.errors import TmacError

if TYPE_CHECKING:
    from tmac_py import intn, reference, research
    from tmac_py.bindings.matmul import matmul
    from tmac_py.integration.plugin import add_to_llama_cpp
    from tmac_py.model.checkpoint import load_checkpoint
    from tmac_py.nn.linear import Linear
    from tmac_py.nn.pretrained import from_pretrained
    from tmac_py.quantizers.save import save_checkpoint
    from tmac_py.values.weights import QuantizedWeight

__version__ = "0.8.0"
__all__ = [
    "Linear",
    "QuantizedWeight",
    "TmacError",
    "add_to_llama_cpp",
    "from_pretrained",
    "intn",
    "load_checkpoint",
    "matmul",
    "reference",
    "research",
    "save_checkpoint",
]

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Linear": "nn.linear",
    "add_to_llama_cpp": "integration.plugin",
    "from_pretrained": "nn.pretrained",
    "QuantizedWeight": "values.weights",
    "load_checkpoint": "model.checkpoint",
    "matmul": "bindings.matmul",
    "save_checkpoint": "quantizers.save",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tmac_py' has no attribute {name!r}")
    _system.host_system()  # a sentence, where an import would fail
    from tmac_py.base.extras import naming_the_extra

    with naming_the_extra():
        if name in _HOMES:
            return getattr(import_module(f"tmac_py.{_HOMES[name]}"), name)
        return import_module(f"tmac_py.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
