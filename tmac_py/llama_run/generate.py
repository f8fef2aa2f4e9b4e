"""Runs one prompt through tmac-generate, which needs a fraction of llama-cli's build."""

import codecs
import re
from collections.abc import Callable

from tmac_py.devices.base import Device
from tmac_py.llama_run.request import Generation, Request, run_request

PROGRAM = "tmac-generate"
_WHITE_SPACE = " \t\r\n"


class _Text:
    """The answer as it arrives, without white space around it and without a character that the token limit cuts."""

    def __init__(self, on_text: Callable[[str], None]) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._on_text, self._held, self.pieces = on_text, "", list[str]()

    def feed(self, data: bytes) -> None:
        text = self._held + self._decoder.decode(data)
        text = text if self.pieces else text.lstrip(_WHITE_SPACE)
        piece = text.rstrip(_WHITE_SPACE)
        self._held = text[len(piece) :]
        if piece:
            self.pieces.append(piece)
            self._on_text(piece)


def generate(device: Device, program: str, model: str, request: Request, on_text: Callable[[str], None]) -> Generation:
    """`program` and `model` are paths on the device."""
    seed = -1 if request.seed is None else request.seed
    numbers = request.tokens, request.context, request.placement.threads or 0, request.temperature, seed
    words = [*map(str, numbers), str(int(request.speculates)), *request.adapters]
    text = _Text(on_text)
    command, outcome = run_request(
        device,
        request,
        request.prompt.encode(),
        lambda prompt: [program, model, prompt, *words],
        {},
        text.feed,
    )
    rates = re.search(rf"^{PROGRAM}: ([\d.]+) ([\d.]+) (stop|length)$", outcome.log, re.MULTILINE)
    if outcome.status != 0 or not rates:
        return Generation(command, outcome, None, None, None)
    return Generation(command, outcome, "".join(text.pieces), float(rates[1]), float(rates[2]), rates[3] == "stop")
