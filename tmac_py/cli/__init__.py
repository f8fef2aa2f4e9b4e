"""The `tmac` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import errno
import os
import re
import signal
import sys
import warnings
from typing import NoReturn

import click

from tmac_py import __version__
from tmac_py.base.errors import TmacError
from tmac_py.base.extras import naming_the_extra
from tmac_py.base.progress import working
from tmac_py.base.system import host_system
from tmac_py.cli.bench import bench
from tmac_py.cli.bringup import bringup
from tmac_py.cli.build import build
from tmac_py.cli.cache import cache
from tmac_py.cli.chat_and_serve import chat, serve
from tmac_py.cli.compare import compare
from tmac_py.cli.deploy import deploy
from tmac_py.cli.devices import devices
from tmac_py.cli.doctor import doctor
from tmac_py.cli.evaluate import evaluate
from tmac_py.cli.export import export
from tmac_py.cli.inspect import inspect
from tmac_py.cli.kernel import kernel
from tmac_py.cli.library import library
from tmac_py.cli.pack import pack
from tmac_py.cli.plugin import plugin
from tmac_py.cli.quantize import quantize
from tmac_py.cli.run import run
from tmac_py.cli.tune import tune
from tmac_py.cli.validate import validate

_TORCH_OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory")


@click.group(
    commands=[
        pack,
        run,
        chat,
        serve,
        bringup,
        deploy,
        inspect,
        build,
        plugin,
        library,
        devices,
        tune,
        validate,
        bench,
        doctor,
        export,
        quantize,
        evaluate,
        compare,
        kernel,
        cache,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="tmac")
def tmac() -> None:
    """Run quantized LLMs in llama.cpp, on kernels that are generated for the CPU.

    MODEL is a GGUF of any type that llama.cpp loads, an INT_N GGUF, a checkpoint folder, a hub id or ollama:NAME. The
    exit status is 0 on success, 1 for a fault or a failed check, and 2 for bad usage or input.
    """


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"tmac: {message}", err=True)
    sys.exit(status)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"tmac: warning: {message}\n"
    try:
        host_system()  # before anything that Windows lacks
        for number in (signal.SIGTERM, signal.SIGHUP):  # so that they clean up as Ctrl-C does
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
        with working("Working"), naming_the_extra():
            sys.exit(tmac.main(prog_name="tmac", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)
    except TmacError as error:
        _fail(f"error: {error.cause}.\nfix: {error.fix}.", error.exit_status)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _TORCH_OUT_OF_MEMORY.search(str(error)):
            raise
        _fail("error: Out of memory.\nfix: Close other programs, or use a smaller model.", 1)
    except OSError as error:
        where = f" ({os.fsdecode(error.filename)})" if isinstance(error.filename, str | bytes | os.PathLike) else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(f"error: The disk is full{where}.\nfix: Free some space, and run the same command again.", 1)
        _fail(f"error: {error.strerror or error}{where}.\nfix: Check the path and its permissions.", 1)
