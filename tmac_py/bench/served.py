"""Times a model as its users meet it: through the server, interleaved with stock llama-server."""

import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from tmac_py.base.progress import bar, note
from tmac_py.bench.peer_builds import HUGE_PAGES, stock_program
from tmac_py.bench.served_results import FIGURES, Endurance, Served, best_flags, row_of
from tmac_py.bench.server_load import RoundResult, first_and_last_rates, measure_round, requests
from tmac_py.bench.settings import MAX_SECONDS, BenchSettings
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.devices.base import Command
from tmac_py.devices.kcfg_transfer import holding_tuning
from tmac_py.devices.local import Host
from tmac_py.formats.gguf_kind import check_generates
from tmac_py.formats.kcfg import Kcfg
from tmac_py.formats.model_file import ModelFile
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.client import Client
from tmac_py.llama_run.flags import SERVER_ENVIRONMENT, Flags
from tmac_py.llama_run.server import with_server
from tmac_py.values.cpu import format_cpus
from tmac_py.values.kernel import KernelFormat
from tmac_py.values.tuning import UNTUNED, Tuning

_ANSWER_TOKENS, _EMULATED_TOKENS = 160, 6
_STOCK_SLOTS, _STOCK_CONTEXT = 4, 1024
_LONGEST_REST = 180  # seconds, before a phone or a board is timed from cool
_LOOKUP = "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 7"
_STOCK_FLAG_SETS = {"defaults": "", "lookup": _LOOKUP, "no repacking": "--no-repack"}
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Server:
    settings: BenchSettings
    model: ModelFile
    program: Path
    flags: Sequence[str]
    environment: Mapping[str, str]
    tuning: Tuning = UNTUNED
    tilings: Kcfg | None = None

    def run(self, work: Callable[[Client], _Result]) -> _Result:
        """Starts the server for `work` and stops it afterwards, as a phone has no memory for two."""
        device, cpus = self.settings.device, self.settings.cpus
        program, path, *_ = device.push([self.program, *self.model.files])
        with holding_tuning(device, self.tuning, self.tilings) as tuned:
            arguments = [program, "-m", path, "-t", str(len(cpus)), *self.flags]
            return with_server(device, arguments, {**tuned, **self.environment}, cpus, work)


def our_server(
    settings: BenchSettings, model: ModelFile, tilings: Kcfg | None = None, flags: Flags | None = None
) -> Server:
    """As `tmac serve` starts it."""
    kernels = kernels_for(settings.device.description.isa, map(KernelFormat.of, model.specs), settings.tuning)
    flags, program = flags or Flags(), build_program("llama-server", kernels)
    words = [*flags.settings(model), *flags.passed_on]
    return Server(settings, model, program, words, SERVER_ENVIRONMENT, settings.tuning, tilings)


def _stock_servers(settings: BenchSettings, model: ModelFile, program: Path | None) -> dict[str, Server]:
    """A server for each set of flags. Without mmap, their weights get huge pages as ours do."""
    program = program or stock_program("llama-server", settings.device)
    usage = settings.device.run(Command([*settings.device.push([program]), "--help"], MAX_SECONDS)).text
    context = _STOCK_SLOTS * min(_STOCK_CONTEXT, model.setting("context_length", _STOCK_CONTEXT))
    usual = ["-np", str(_STOCK_SLOTS), "-c", str(context), "--fit", "off", "--offline"]
    usual += ["--load-mode", "none"] if "--load-mode" in usage else ["--no-mmap"]
    servers = {}
    for flag_set, flags in _STOCK_FLAG_SETS.items():
        if missing := [word for word in flags.split() if word.startswith("--") and word not in usage]:
            warnings.warn(f"{program} has no {missing[0]}, so it is not timed with {flag_set}.", stacklevel=2)
        else:
            servers[flag_set] = Server(settings, model, program, [*usual, *flags.split()], HUGE_PAGES)
    return servers


def _winning_kinds(by_kind: Mapping[str, Mapping[str, Sequence[RoundResult]]]) -> dict[str, tuple[str, ...]]:
    """For each set of flags, the kinds of text on which it was best at some figure. Later rounds run only those."""
    won = {(best_flags(results, figure), kind) for kind, results in by_kind.items() for figure in FIGURES}
    return {flags: tuple(kind for kind in requests() if (flags, kind) in won) for flags, _ in won if flags}


def _time_sustained(name: str, server: Server, minutes: float, tokens: int) -> Endurance:
    device = server.settings.device
    if not isinstance(device, Host):
        note(f"Letting {device.name} cool")
        time.sleep(min(60 * minutes, _LONGEST_REST))
    note(f"Chatting with {name} for {minutes:g} minutes")
    return Endurance(name, *server.run(partial(first_and_last_rates, minutes=minutes, tokens=tokens)), device.vitals())


def bench_served(
    settings: BenchSettings,
    model: ModelFile,
    tilings: Kcfg | None,
    minutes: float = 0,
    peer_program: Path | None = None,
    is_emulated: bool = False,
) -> Served:
    """Stock llama.cpp cannot read INT_N, and emulation has no speed to compare, so those have no peer."""
    check_generates(model.container)
    is_emulated |= settings.is_emulated
    tokens, rounds = _EMULATED_TOKENS if is_emulated else _ANSWER_TOKENS, settings.round_count(3)
    ours = our_server(settings, model, tilings)
    if model.layouts:
        note("Stock llama.cpp cannot read INT_N, so the server has no peer. --whole-model times one on random weights.")
    stock = {} if model.layouts or (is_emulated and not peer_program) else _stock_servers(settings, model, peer_program)
    our_rounds: dict[str, list[RoundResult]] = defaultdict(list)
    their_rounds: dict[str, dict[str, list[RoundResult]]] = defaultdict(lambda: defaultdict(list))
    kinds_by_flag_set = dict.fromkeys(stock, tuple(requests()))
    with bar("Serving", rounds, unit="round") as progress:
        for number in range(rounds):
            measure = partial(measure_round, number=number, tokens=tokens)
            for kind, found in ours.run(partial(measure, kinds=requests(), is_ours=True)).items():
                our_rounds[kind].append(found)
            for flag_set, kinds in kinds_by_flag_set.items():
                for kind, found in stock[flag_set].run(partial(measure, kinds=kinds, is_ours=False)).items():
                    their_rounds[kind][flag_set].append(found)
            if not number:
                kinds_by_flag_set = _winning_kinds(their_rounds)
            progress.update()
    if missing := [kind for kind in requests() if kind not in our_rounds]:
        warnings.warn(f"The model's context is too short for this text: {', '.join(missing)}.", stacklevel=2)
    rows = (row_of(kind, x, results, their_rounds[kind]) for kind, results in our_rounds.items() for x in FIGURES)
    sustained = {"tmac": ours}
    if for_chat := best_flags(their_rounds["chat"], "one_client"):
        sustained["stock"] = stock[for_chat]
    return Served(
        rows=list(filter(None, rows)),
        endurance=[_time_sustained(*own, minutes, tokens) for own in sustained.items() if minutes],
        minutes=minutes,
        emulated=is_emulated,
        cpus=format_cpus(settings.cpus),
    )
