"""`tmac chat` and `tmac serve`: llama.cpp's programs on a device, for as long as the user likes."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tmac_py.base.errors import InputError
from tmac_py.base.progress import waiting
from tmac_py.devices.base import Command
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.process import Listener
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.gguf_kind import check_generates
from tmac_py.llama_run.flags import SERVER_ENVIRONMENT, Word
from tmac_py.llama_run.server import Forwarder, free_port
from tmac_py.workflows.setup import Choices, Setup, set_up


def _run(setup: Setup, name: str, words: Sequence[Word], on_stdout: Listener, on_stderr: Listener) -> None:
    arguments, is_chat = setup.pushed([setup.program(name), *words]), name == "llama-cli"
    with holding_tuning(setup.device, setup.tuning, setup.tilings) as tuned, waiting():
        environment = tuned if is_chat else tuned | SERVER_ENVIRONMENT
        command = Command(arguments, math.inf, environment, takes_input=is_chat, is_endless=True)
        outcome = setup.device.run(command, on_stdout, on_stderr)
    if outcome.status != 0:
        raise diagnose(outcome, name)


def chat(choices: Choices, on_stdout: Listener, on_stderr: Listener) -> None:
    setup = set_up(choices)
    check_generates(setup.model.container)
    setup.check_memory(choices.flags.context_for(setup.model))
    _run(setup, "llama-cli", ["--simple-io", *choices.flags.for_chat(setup.model)], on_stdout, on_stderr)


def serve(choices: Choices, port: int, on_ready: Callable[[str], None], on_log: Listener) -> None:
    """`on_ready` is given the base URL of the API."""
    if {"--port", "--host"} & set(choices.flags.passed_on):
        fix = "Give --port before the `--`; to serve a network, use `tmac deploy` and its script"
        raise InputError("tmac chooses the server's address, which is always on loopback", fix)
    port, setup = free_port(port), set_up(choices, serves=True)
    setup.check_memory(choices.flags.context_for(setup.model))

    def watch(data: bytes) -> None:
        on_log(data)
        forwarder.feed(data)

    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(TemporaryDirectory(prefix="tmac-")))
        words = choices.flags.for_server(setup.model, scratch)
        if scratch_files := [word for word in words if isinstance(word, Path) and word.parent == scratch]:
            cleanup.callback(setup.device.discard, setup.device.push(scratch_files))  # the keys must not stay there
        forwarder = Forwarder(setup.device, port, cleanup, on_ready)
        words += [*forwarder.words, *choices.flags.passed_words]
        _run(setup, "llama-server", words, on_log, watch)
