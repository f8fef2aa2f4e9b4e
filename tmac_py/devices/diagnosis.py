"""Names the cause of a program's failure from its status and its log."""

import re
import signal

from tmac_py.devices.process import Outcome, Stop
from tmac_py.errors import Fault, cause_and_fix, kind_of_cause

_LESS_MEMORY = "Close other apps, or use a smaller model or a shorter prompt"
_OWN_BUILD = "leave out --llama-cli to use tmac's own build"

# A pattern in the log, then the kind, the cause (with the pattern's groups filled in) and the fix.
_SIGNATURES = (
    (
        r'library "([^"]+)" not found|loading shared librar(?:ies:|y) ([^:]+):',
        "missing-library",
        "The shared library {} is not on the device",
        "Put it beside the program or name its folder with --lib-dir, or link statically",
    ),
    (
        r'cannot locate symbol "([^"]+)"|undefined symbol: (\S+)',
        "missing-library",
        "The device's libraries lack the symbol {}",
        "Build for the device's API level, and supply the libraries that the program was linked with",
    ),
    (
        r"Exec format error|not executable: \d+-bit ELF|Invalid ELF image",
        "wrong-abi",
        "The program is built for another kind of machine",
        f"Cross-compile it for the device, or {_OWN_BUILD}",
    ),
    (
        r"(?:cannot|can't) execute.*: ([^:\n]+)",
        "cannot-execute",
        "The device cannot execute the program: {}",
        "Check that it is executable, that its loader exists there and that the folder is not mounted noexec",
    ),
    (
        r"Failed to find kcfg|Please set TMAC_KCFG_FILE",
        "kcfg",
        "T-MAC's runtime found no kcfg section for one of the model's tensors",
        "Pass the kcfg that the model was packed with as --kcfg",
    ),
    (
        r"error calling (qgemm_lut|preprocessor)",
        "missing-kernel",
        "Missing kernel: this T-MAC build has no {} for one of the model's shapes",
        f"Pack the model with that build's kcfg (`tmac pack --kcfg`), or {_OWN_BUILD}",
    ),
    (
        r"data is not within the file bounds",
        "truncated-model",
        "The model file is truncated",
        "Copy it again, or pack it again with `tmac pack`",
    ),
    (
        r"TYPE_IQ4_NL_\d_\d REMOVED|invalid ggml type|has offset \d+, expected",
        "kernels-unused",
        "This llama-cli does not know INT_N tensors, so it has no lookup-table kernels",
        f"Use a T-MAC build, or {_OWN_BUILD}",
    ),
    (
        r"failed to allocate (?!rpc)|unable to allocate|std::bad_alloc|Cannot allocate memory",
        "out-of-memory",
        "The device ran out of memory",
        _LESS_MEMORY,
    ),
    (
        r"exceeds the available context size|prompt is too long",
        "prompt-too-long",
        "The prompt is longer than the model's context",
        "Shorten it",
    ),
)


def _from_log(log: str) -> Fault | None:
    """The first error is the cause; later ones are usually its consequences."""
    found = []
    for pattern, kind, cause, fix in _SIGNATURES:
        if match := re.search(pattern, log):
            found.append((match.start(), Fault(kind, cause.format(*filter(None, match.groups())), fix)))
    if own := re.search(r"tmac: error: (.*)", log):
        cause, fix = cause_and_fix(own[1])
        found.append((own.start(), Fault(kind_of_cause(cause, "model"), cause, fix)))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _from_stop(outcome: Outcome, program: str) -> Fault:
    if outcome.stop is Stop.LINK_LOST:
        cause = f"The link to the device was lost while {program} ran"
        return Fault("link-lost", cause, "Check the cable or the network, and run the command again")
    at_prompt = re.search(r"(?:^|\n)> ?\s*$", outcome.text[-200:])
    if at_prompt or re.search(r"interactive mode on|enabling conversation mode", outcome.log + outcome.text):
        cause = f"{program} hung in interactive mode, waiting for input"
        return Fault("hang", cause, f"Use a build that has -no-cnv or --single-turn, or {_OWN_BUILD}")
    if outcome.stop is Stop.OUTPUT_LIMIT:
        return Fault(
            "endless-output", f"{program} wrote without end and was stopped", "Read the log to see what repeats"
        )
    cause = f"{program} hung or is very slow: it was stopped at the time limit"
    return Fault("timeout", cause, "Raise --timeout if the device is only slow; otherwise read the log")


def _from_signal(number: int, outcome: Outcome, program: str) -> Fault:
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    if number == signal.SIGILL:
        cause = f"{program} died of SIGILL: it is built for instructions that this CPU lacks"
        return Fault("illegal-instruction", cause, f"Build it with a lower -march and without SVE, or {_OWN_BUILD}")
    if number == signal.SIGKILL:
        return Fault("out-of-memory", f"{program} was killed (SIGKILL), most likely for lack of memory", _LESS_MEMORY)
    has_loaded = re.search(r"INT_N tensors are on|llama_new_context|llama_context:|sampler seed", outcome.log)
    if number in (signal.SIGSEGV, signal.SIGBUS) and not has_loaded:
        cause = f"{program} died of {name} while loading the model"
        if "ggml_tmac_init" in outcome.log:
            cause += ": T-MAC's loader writes into the read-only mapping of the file"
        return Fault("segfault-loading", cause, f"Try --llama-arg=--no-mmap, or {_OWN_BUILD}")
    return Fault(
        "crash", f"{program} died of {name}{_last_words(outcome)}", "Read the log, and report it to its authors"
    )


def _last_words(outcome: Outcome) -> str:
    lines = [line.strip() for line in (outcome.log + "\n" + outcome.text).splitlines() if line.strip()]
    errors = [line for line in lines if re.search("error|assert|failed", line, re.IGNORECASE)]
    return f": {errors[0][:300].rstrip('.')}" if errors else ""


def diagnose(outcome: Outcome, program: str) -> Fault:
    """For a run that is known to have failed, whatever its status."""
    if outcome.stop:
        return _from_stop(outcome, program)
    if fault := _from_log(outcome.log):
        return fault
    if outcome.status and 128 < outcome.status < 160:
        return _from_signal(outcome.status - 128, outcome, program)
    cause = f"{program} ended with status {outcome.status} and no result{_last_words(outcome)}"
    return Fault("failed", cause, "Read the log")
