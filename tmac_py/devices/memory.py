"""Whether a model fits in a device's memory."""

from tmac_py.base.errors import Fault
from tmac_py.devices.base import Device


def memory_warning(device: Device, needed: int) -> str | None:
    """Refuses only what cannot fit. A phone frees far more than it calls available, by closing and compressing apps."""
    now, needs = device.describe(), f"The model needs {needed >> 20} MiB of memory, and {device.name} has"
    if now.total_memory is not None and needed > now.total_memory:
        raise Fault("low-memory", f"{needs} {now.total_memory >> 20} in all", "Use a smaller model or context")
    if now.available_memory is not None and needed > now.available_memory:
        return f"{needs} {now.available_memory >> 20} available, so it may be slow or be killed. Close other apps"
    return None
