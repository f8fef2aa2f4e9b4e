"""Requests to a llama-server on this machine's loopback."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from tmac_py.base.errors import ToolError

_PATIENCE_SECONDS = 3600  # for one token, which may come after four prompts on a slow core


class ContextTooShort(ToolError):
    pass


@dataclass(frozen=True, slots=True)
class Reply:
    """Its times are in seconds, as the client saw them."""

    text: str
    asked_at: float
    arrivals: list[float]
    """Of each token."""

    @property
    def first_token_seconds(self) -> float | None:
        return self.arrivals[0] - self.asked_at if self.arrivals else None


@dataclass(frozen=True, slots=True)
class Client:
    port: int

    @contextmanager
    def response(self, path: str, body: Mapping[str, Any]) -> Iterator[HTTPResponse]:
        try:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE_SECONDS)) as connection:
                connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
                if (response := connection.getresponse()).status != 200:
                    raise _refusal(json.load(response)["error"])
                yield response
        except (OSError, HTTPException) as error:
            raise ToolError(f"llama-server stopped answering: {error}", "See what `tmac serve` prints") from None

    def post(self, path: str, body: Mapping[str, Any]) -> Any:
        with self.response(path, body) as response:
            return json.load(response)

    def chat(self, prompt: str, settings: Mapping[str, Any]) -> Reply:
        body = {
            "messages": [{"role": "user", "content": prompt}],
            "stream": True,
            "timings_per_token": True,
            **settings,
        }
        asked_at, text, arrivals = time.perf_counter(), "", list[float]()
        with self.response("/v1/chat/completions", body) as response:
            for line in (line for line in response if line.startswith(b"data: {")):
                if "error" in (chunk := json.loads(line.removeprefix(b"data: "))):
                    raise _refusal(chunk["error"])
                # A chunk may hold several tokens, as when they share a character.
                arrivals += [time.perf_counter()] * (chunk.get("timings", {}).get("predicted_n", 0) - len(arrivals))
                text += "".join(choice["delta"].get("content") or "" for choice in chunk["choices"])
        return Reply(text, asked_at, arrivals)


def _refusal(error: Mapping[str, Any]) -> ToolError:
    kind = ContextTooShort if error.get("type") == "exceed_context_size_error" else ToolError
    return kind(f"llama-server refused a request: {error['message']}", "Try the model with `tmac serve`")
