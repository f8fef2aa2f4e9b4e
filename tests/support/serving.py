"""A running `tmac serve`, and requests to it."""

import json
import os
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection

import openai

from tests.support import ROOT, tmac_command


def naming(text):
    """The command lines on this machine that hold this text."""
    lines = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout.splitlines()
    return [line for line in lines if text in line]


@contextmanager
def serving(folder, *arguments, python=sys.executable, environment=None):
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [python, "-P", *tmac_command("serve", "--port", 0, *arguments)[1:]],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | {"PYTHONPATH": str(ROOT)} | (environment or {}),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
        ) as process,
    ):
        try:
            url = process.stdout.readline().strip()
            assert url, (folder / "log").read_text()
            with openai.OpenAI(
                base_url=url, api_key="none", http_client=openai.DefaultHttpxClient(trust_env=False)
            ) as client:
                yield client
        finally:
            process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(120)
            process.kill()
    assert process.returncode == 130 and "Traceback" not in (folder / "log").read_text()


def post(port, path, body, **headers):
    """The status, the headers and the answer."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request("POST", path, json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.headers, json.load(response)
