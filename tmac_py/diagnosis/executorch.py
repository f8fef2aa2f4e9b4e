"""An ExecuTorch program against the settings of the runner that is to run it."""

from collections.abc import Iterator
from pathlib import Path

from tmac_py.diagnosis.command import CommandLine
from tmac_py.diagnosis.findings import Finding, finding
from tmac_py.diagnosis.model_families import family_of_vocabulary
from tmac_py.diagnosis.pte import Program

_DEFAULT_EVAL_MODE, _DEFAULT_DECODER, _DEFAULT_KV_BITS = "1", "llama2", 8


def _check_eval_mode(path: Path, program: Program, mode: str) -> Iterator[Finding]:
    has_prefill = "prefill_forward" in program.methods
    if mode != "0" and not has_prefill:
        summary = f"Eval mode {mode} needs prefill_forward, and {path} is a KV-only export"
        yield finding("eval-mode", path, summary, "Pass --eval_mode 0, or export in hybrid mode")
    if mode == "0" and has_prefill:
        summary = f"Eval mode 0 leaves the prefill_forward of {path} unused, so the first token is slow"
        yield finding("eval-mode", path, summary, "Pass --eval_mode 1", is_fatal=False)


def check_pte(path: Path, program: Program, command: CommandLine, kv_bits: int | None) -> Iterator[Finding]:
    """`kv_bits` is what the runner takes for the KV cache, if it does not ask the model."""
    own_bits = program.constants.get("get_kv_io_bit_width", _DEFAULT_KV_BITS)
    if kv_bits and kv_bits != own_bits:
        summary = f"The KV cache of {path} has {own_bits} bits, and the runner takes {kv_bits}, so it writes nonsense"
        yield finding(
            "kv-width", path, summary, "Use a runner that reads get_kv_io_bit_width, as qnn_llama_runner does"
        )
    is_qnn_runner = command.runs("qnn_llama_runner") or command.option("eval_mode", "decoder_model_version") is not None
    if "QnnBackend" in program.delegates and "kv_forward" in program.methods and command.runs("llama_main"):
        yield finding(
            "runner-mismatch", path, f"{path} is exported for QNN, not for llama_main", "Use qnn_llama_runner"
        )
    if not is_qnn_runner:
        return
    if "kv_forward" not in program.methods:
        summary = f"qnn_llama_runner needs kv_forward, and {path} has {', '.join(program.methods[:8])}"
        yield finding("runner-mismatch", path, summary, "Use the runner of the backend that it was exported for")
        return
    yield from _check_eval_mode(path, program, command.option("eval_mode") or _DEFAULT_EVAL_MODE)
    decoder, size = command.option("decoder_model_version"), program.constants.get("get_vocab_size")
    if (family := family_of_vocabulary(size)) and (decoder or _DEFAULT_DECODER) not in family.decoders:
        summary = (
            f"The decoder model is {decoder or _DEFAULT_DECODER + ', the default'}, and the {size} tokens of {path} "
            f"are {family.name}'s, so the template and the stop token are wrong"
        )
        yield finding(
            "decoder-model", path, summary, f"Pass --decoder_model_version {' or '.join(family.decoders)}", "inferred"
        )
    length, limit = command.option("seq_len") or "", program.constants.get("get_max_seq_len")
    if limit and length.isdecimal() and int(length[:9]) > limit:
        summary = f"--seq_len is {length}, and {path} holds at most {limit} tokens"
        yield finding("prompt-too-long", path, summary, "Lower it, or export with a longer context", is_fatal=False)
