"""The verdict on a run comes from the program's record, and not from the wording of its log."""

import json
import re

import pytest

from tests.support import tmac
from tmac_py.base.errors import Fault
from tmac_py.base.system import allowed_cpus
from tmac_py.codegen.kernel_set import kernels_for
from tmac_py.compiler.host import host_isa
from tmac_py.compiler.programs import helper_program
from tmac_py.devices.base import Command
from tmac_py.devices.launcher_output import LauncherOutput
from tmac_py.devices.local import Host
from tmac_py.devices.process import Outcome, Output
from tmac_py.formats.dequantized import write_dequantized
from tmac_py.formats.model_file import open_model
from tmac_py.llama_build.programs import build_program
from tmac_py.llama_run.run_record import ASK_FOR_RECORD, confirm_kernels, reported_cores, run_warnings
from tmac_py.values.kernel import KernelFormat


@pytest.fixture
def run(tiny, tmp_path):
    """Runs a copy of tmac-generate, in which some strings have been overwritten."""
    program = build_program("tmac-generate", kernels_for(host_isa(), map(KernelFormat.of, open_model(tiny).specs)))
    (tmp_path / "prompt").write_text("a name")

    def run(*erased, model=tiny, environment=ASK_FOR_RECORD):
        content = program.read_bytes()
        for text in erased:
            assert text in content
            content = content.replace(text, re.sub(rb"(?<!%)[A-Za-z]", b"x", text))
        (copy := tmp_path / "program").write_bytes(content)
        copy.chmod(0o755)
        outcome = Host().run(Command(list(map(str, [copy, model, tmp_path / "prompt", 4, 64, 1, 0])), 60, environment))
        assert outcome.status == 0, outcome.log
        return outcome

    return run


def fault_of(function, *arguments):
    with pytest.raises(Fault) as caught:
        function(*arguments)
    return caught.value


def test_a_reworded_log_changes_no_verdict(run, tiny):
    usual, reworded = run(), run(b"lookup-table kernels", b"tmac: %d thread")
    assert "14 of 14 INT_N tensors are on the lookup-table kernels" in usual.log and "lookup-table" not in reworded.log
    found = confirm_kernels(reworded, open_model(tiny))
    assert found == confirm_kernels(usual, open_model(tiny)) and found.tensors == 15  # with the output layer
    assert f"tmac: {reported_cores(reworded)}\n" in usual.log
    assert f"kernels hold {found.words.split(', ')[-1].split()[0]} of" in usual.log


def test_a_run_without_the_kernels_fails_whatever_its_log_says(run, tiny, tmp_path):
    write_dequantized(open_model(tiny), floats := tmp_path / "floats.gguf")
    outcome = Outcome(0, None, b"", run().stderr + b"ggml_tmac_init\n", run(model=floats).events)
    assert fault_of(confirm_kernels, outcome, open_model(tiny)).kind == "kernels-unused"


def test_the_verdict_counts_the_tuned_tensors_of_every_type(run, tiny):
    found = list(map(json.loads, run().events))
    tuned = [json.dumps(x | {"tuned": x["count"]} if x["event"] == "taken" else x) for x in found]
    assert "15 with tuned schedules" in confirm_kernels(Outcome(0, None, b"", b"", tuned), open_model(tiny)).words


def test_only_tmac_sees_the_record(run, tiny):
    asked, unasked = run(), run(environment={})
    assert asked.events and not unasked.events and "tmac-record" not in asked.log + unasked.log
    result = tmac("run", tiny, "-p", "a", "-n", 4, "--json")
    assert json.loads(result.stdout)["kernel_tensors"] == 15 and "tmac-record" not in result.stdout + result.stderr


@pytest.mark.parametrize("is_expected", [True, False])
def test_a_program_that_writes_no_record_is_named(run, tiny, is_expected):
    fault = fault_of(confirm_kernels, run(b"TMAC_RECORD"), open_model(tiny), is_expected)
    assert fault.kind == "program-version" and "older tmac" in fault.cause and "tmac build" in fault.fix


def test_a_later_version_of_the_record_is_refused(tiny):
    outcome = Outcome.of(0, None, b"", b'...\x1etmac-record {"version": 2, "event": "start"}\n')
    assert outcome.log == "..." and "version 2" in fault_of(confirm_kernels, outcome, open_model(tiny)).cause


def test_t_macs_own_program_is_known_by_its_log(tiny):
    assert confirm_kernels(Outcome(0, None, b"", b"ggml-tmac.cpp:38: ggml_tmac_init\n"), open_model(tiny)).tensors == 14
    assert fault_of(confirm_kernels, Outcome(0, None, b"", b""), open_model(tiny)).kind == "kernels-unused"


def test_warnings_and_faults_come_from_the_record(run, tmp_path):
    folder = tmp_path / 'prompt/"é\\\n'  # under a file, so it cannot be made
    (warning,) = run_warnings(run(b"tmac: warning: ", environment=ASK_FOR_RECORD | {"TMAC_WEIGHT_CACHE": str(folder)}))
    assert warning.startswith("The repacked weights stay in memory") and str(folder) in warning
    (kcfg := tmp_path / "kcfg.ini").write_text("[tmac.core.another]\nisa = neon\n")
    fault = fault_of(run_warnings, run(b"tmac: warning: ", environment=ASK_FOR_RECORD | {"TMAC_KCFG_FILE": str(kcfg)}))
    assert fault.kind == "kcfg" and fault.cause.endswith("so the defaults run") and "tmac tune" in fault.fix


def test_the_launcher_warns_of_cores_that_it_did_not_get():
    launcher, cpu = helper_program("launch", host_isa().arch), min(allowed_cpus())
    output = LauncherOutput(Output(None, 1000), Output(None, 1000))
    Host().run(Command([str(launcher), "60", "1000", f"{cpu},1023", "0", "--", "/bin/true"], 60), output.feed)
    outcome, words = output.outcome(None), f"system granted cores {cpu} in place of {cpu},1023"
    assert run_warnings(outcome) == [f"The {words}"] and f"tmac: warning: the {words}.\n" in outcome.log
