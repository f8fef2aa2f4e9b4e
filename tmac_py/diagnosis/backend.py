"""Which device really held the weights and ran the model. To start a backend is not to use it."""

import re

from tmac_py.diagnosis.command import CommandLine
from tmac_py.diagnosis.findings import Cause, Finding
from tmac_py.diagnosis.logs import Log

_PURPOSES = {"model": "the weights", "KV": "the KV cache", "compute": "the compute buffers"}
_NAMES = {
    "npu": "npu|htp|hexagon|qnnbackend",
    "gpu": "gpu|opencl|vulkan|cuda|metal|mtl|rocm|sycl",
    "cpu": "cpu|xnnpack|transformer|amx",
}
_NAMES |= dict.fromkeys(("htp", "qnn-npu"), _NAMES["npu"]) | {"gpu or npu": f"{_NAMES['gpu']}|{_NAMES['npu']}"}
_FALLBACK_CAUSES: tuple[Cause, ...] = (
    Cause(
        "confirmed",
        "The backend may have started, but it holds no weights and no compute buffer",
        "Select it with llama-cli's --device and -ngl, in a build that has it",
    ),
    Cause("inferred", "It does not support the model's tensor types", "Try an F16 model"),
)


def is_backend(expected: str, actual: str) -> bool:
    """`expected` is npu, gpu, cpu, or a part of the backend's own name."""
    return bool(re.search(_NAMES.get(expected.lower(), re.escape(expected)), actual, re.IGNORECASE))


def _holders(log: Log) -> dict[str, list[str]]:
    holders: dict[str, list[str]] = {}
    for hit in log.buffers:
        device, *purpose, size = hit.groups
        if size.strip("0.") and device not in (devices := holders.setdefault((purpose or ["model"])[0], [])):
            devices.append(device)
    return holders


def _implied(log: Log, given: CommandLine | None) -> str | None:
    """The back end that the command asks for."""
    if log.marked("qnn_npu"):
        return "npu"
    commands = [given] if given and given.words else [CommandLine.parse(x.groups[0]) for x in log.marked("command")]
    for command in commands:
        device, layers = command.option("device", "dev"), command.option("ngl", "gpu-layers", "n-gpu-layers")
        if device == "none" or layers == "0":
            continue
        if kind := next((kind for kind in ("npu", "gpu") if is_backend(kind, device or "")), None):
            return kind
        if layers and layers != "auto":
            return "gpu or npu"
    return None


def check_backend(log: Log, expected: str | None, command: CommandLine | None = None) -> list[Finding]:
    """For llama.cpp. Without `expected`, the command or the log itself may show what was hoped for."""
    holders, hoped = _holders(log), expected or _implied(log, command)
    workers = holders.get("model", []) + holders.get("compute", [])
    has_run = expected or log.marked("finished") or log.marked("loaded")
    if hoped and hoped.lower() == "tmac":
        is_met = bool(log.marked("own_kernels") or log.marked("t_mac"))
    else:
        matches = [is_backend(hoped or "", device) for device in workers]
        is_met = any(matches) and (all(matches) if hoped == "cpu" else not log.marked("not_offloaded"))
    if not hoped or not has_run or is_met or not (expected or holders or log.marked("not_offloaded")):
        return []
    where = [f"{words} on {' and '.join(holders[key])}" for key, words in _PURPOSES.items() if holders.get(key)]
    if where or log.marked("not_offloaded"):
        summary = f"Silent fallback: the {hoped.upper().replace(' OR ', ' or ')} did not run the model"
        summary += f"; the log puts {', '.join(where)}" if where else ""
        causes = _FALLBACK_CAUSES
    else:
        summary = f"The log does not show that {hoped} ran the model"
        causes = (Cause("inferred", "It has no buffer sizes", "Run the program with -v"),)
    shown = [*filter(None, [log.survived()]), *log.marked("not_offloaded"), *log.buffers]
    line, evidence = next(((hit.line, hit.text) for hit in shown), (None, ""))
    return [Finding(kind="fallback", summary=summary, causes=causes, source=log.source, line=line, evidence=evidence)]
