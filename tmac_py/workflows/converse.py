"""`tmac chat` and `tmac serve`: llama.cpp's programs on a device, for as long as the user likes."""

import math
import os
import re
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from tmac_py.base.errors import InputError
from tmac_py.base.progress import waiting
from tmac_py.devices.base import Command
from tmac_py.devices.local import Host
from tmac_py.devices.process import Listener
from tmac_py.devices.tuning import holding_tuning
from tmac_py.diagnosis.logs import diagnose
from tmac_py.formats.kinds import check_generates
from tmac_py.llama.flags import SERVER_ENVIRONMENT, Word
from tmac_py.workflows.setup import Choices, Setup, set_up

_LISTENING = re.compile(rb"listening on (https?)://\S+:(\d+)\s")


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


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        cause = f"Port {wanted} of this machine cannot be used: {os.strerror(error.errno or 0)}"
        raise InputError(cause, "Choose another with --port") from None


def serve(choices: Choices, port: int, on_ready: Callable[[str], None], on_log: Listener) -> None:
    """`on_ready` is given the base URL of the API."""
    if {"--port", "--host"} & set(choices.flags.passed_on):
        fix = "Give --port before the `--`; to serve a network, use `tmac deploy` and its script"
        raise InputError("tmac chooses the server's address, which is always on loopback", fix)
    port, setup = _free_port(port), set_up(choices, serves=True)
    setup.check_memory(choices.flags.context_for(setup.model))
    unread: bytes | None = b""

    def watch(data: bytes) -> None:
        nonlocal unread
        on_log(data)
        if unread is not None and (found := _LISTENING.search(unread := unread[-200:] + data)):
            unread = None
            cleanup.enter_context(setup.device.forwarding(port, int(found[2])))
            on_ready(f"{found[1].decode()}://127.0.0.1:{port}/v1")

    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(TemporaryDirectory(prefix="tmac-")))
        words = choices.flags.for_server(setup.model, scratch)
        if scratch_files := [word for word in words if isinstance(word, Path) and word.parent == scratch]:
            cleanup.callback(setup.device.discard, setup.device.push(scratch_files))  # the keys must not stay there
        words += ["--port", str(port if isinstance(setup.device, Host) else 0), *choices.flags.passed_words]
        _run(setup, "llama-server", words, on_log, watch)
