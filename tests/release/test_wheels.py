"""tmac as people install it: outside the checkout, with an empty cache, and without the extra.

With a prebuilt wheel zig cannot run. The release tier takes the wheels in dist/. Other runs make a wheel's folder
here, for two instruction sets, and hide the packages that it must do without.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import ROOT, require, tmac
from tests.support.logits import with_chat_template
from tests.support.serving import post, serving
from tests.support.stock import as_float16, quantized
from tmac_py import __version__
from tmac_py.codegen.families import checked_kernel, search_space
from tmac_py.codegen.kernel_set import untuned_kernels
from tmac_py.compiler.host import host_isa
from tmac_py.devices.local import Host
from tmac_py.formats.model_file import open_gguf
from tmac_py.llama_build.source import COMMIT
from tmac_py.values.isa import NEON_DOTPROD
from tmac_py.values.kernel import KernelFormat
from tmac_py.workflows.prebuild import prebuild

pytestmark = pytest.mark.slow

RELEASE = pytest.mark.release
README_LINE = "pip install '.[torch]'"


@dataclass
class Installation:
    python: Path
    site: Path
    environment: dict

    def run(self, *arguments, status=0, **options):
        command, environment = [self.python, *map(str, arguments)], os.environ | self.environment
        result = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=self.site, **options)
        assert result.returncode == status and (status or "Traceback" not in result.stderr), result.stderr[-3000:]
        return result

    def tmac(self, *arguments, **options):
        return self.run("-m", "tmac_py", *arguments, **options)


def release_wheel(tag):
    (wheel,) = (ROOT / "dist").glob(f"tmac_py-{__version__}-py3-none-*{tag}.whl")
    return wheel


def pip_installed(requirement, folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    environment = {"PYTHONPATH": "", "TMAC_CACHE_DIR": str(folder / "cache")}
    found = Installation(folder / "venv/bin/python", next(folder.glob("venv/lib/*/site-packages")), environment)
    found.run("-m", "pip", "install", "-q", requirement)
    assert not (found.site / "torch").exists()
    return found


def made_here(folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(site := folder / "site")
    prebuild(host_isa().arch, site / "tmac_py/data/prebuilt", list({host_isa(), NEON_DOTPROD}))
    for name in ("torch", "transformers"):
        (site / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    return Installation(Path(sys.executable), site, {"PYTHONPATH": str(site), "TMAC_CACHE_DIR": str(folder / "cache")})


@pytest.fixture(scope="module", params=["made here", pytest.param("released", marks=RELEASE)])
def prebuilt(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prebuilt")
    found = (
        made_here(folder) if request.param == "made here" else pip_installed(release_wheel(platform.machine()), folder)
    )
    for package, text in {"ziglang": "", "tvm": "raise SystemExit('TVM was imported')"}.items():
        shutil.rmtree(found.site / package, ignore_errors=True)
        (found.site / package).mkdir()
        (found.site / package / "__init__.py").write_text(text)
    return found


@pytest.fixture(scope="module")
def models(tiny, tmp_path_factory):
    chat = with_chat_template(tiny, tmp_path_factory.mktemp("models") / "int_n.gguf")
    return {
        "int_n": chat,
        "float": (floats := as_float16(open_gguf(chat))),
        "stock": quantized(floats, "Q4_0", "--allow-requantize", "--pure"),
    }


@pytest.mark.parametrize("kind", ["int_n", "stock", "float"])
def test_run_gives_what_a_build_for_the_model_does(prebuilt, models, kind):
    arguments = ["run", models[kind], "-p", "a name", "-n", 12, "--json", *["--bits", 4] * (kind == "float")]
    for flags in ([], ["--table-bits", 16])[: 1 + (kind == "int_n")]:
        found, expected = (json.loads(run(*arguments, *flags).stdout) for run in (prebuilt.tmac, tmac))
        assert (found["text"], found["kernel_tensors"]) == (expected["text"], expected["kernel_tensors"])
        assert found["kernel_tensors"]


def test_chat_and_serve(prebuilt, models, tmp_path):
    assert "Generation:" in prebuilt.tmac("chat", models["stock"], "--", "-n", 4, input="Hello\n").stdout
    with serving(tmp_path, models["stock"], python=prebuilt.python, environment=prebuilt.environment) as client:
        assert post(client.base_url.port, "/completion", {"prompt": "a", "n_predict": 4})[2]["tokens_predicted"] == 4
    assert "Q4_0 tensors are on" in (tmp_path / "log").read_text()


def test_the_plugin_the_library_and_matmul(prebuilt, tmp_path):
    assert Path(prebuilt.tmac("plugin").stdout.strip()).is_relative_to(prebuilt.site)
    prebuilt.tmac("library", "--target", "android", "-o", tmp_path)
    assert b"tmac_neon_i8mm" in (tmp_path / "lib/libtmac.a").read_bytes()
    weight = "t.QuantizedWeight(np.full((64, 128), 3, 'u1'), np.ones((64, 1), 'f2'), np.ones((64, 1), 'f2'), 2)"
    product = f"import numpy as np, tmac_py as t; print(t.matmul(np.ones(128, 'f4'), {weight}).mean())"
    assert float(prebuilt.run("-c", product).stdout) == pytest.approx(256, 0.01)


@pytest.mark.parametrize("kind", ["int_n", "stock"])
def test_validate_on_a_phone(prebuilt, models, phone, kind):
    prebuilt.tmac("validate", models[kind], "--device", "android")


def test_a_deployed_program_runs_under_any_name(prebuilt, models, phone, adb):
    deployed = json.loads(prebuilt.tmac("deploy", models["int_n"], "--device", "android", "--json").stdout)
    assert "Generation:" in adb.adb("shell", f"{deployed['script']} -p a -st -n 4").stdout
    renamed = f"cd {deployed['folder']} && cp llama-bench libbench.so && ./libbench.so --help"
    assert "--n-prompt" in adb.adb("shell", renamed).stdout


def test_a_schedule_that_it_lacks_or_a_changed_source_is_never_taken_from_it(prebuilt, models, tmp_path):
    def said(*flags):
        return prebuilt.tmac("run", models["stock"], "-p", "a", *flags, status=1).stderr

    isa, core = host_isa(), next(iter(Host().description.cpu.core_types))
    format, held = KernelFormat.of(spec := open_gguf(models["stock"]).specs[0]), untuned_kernels(isa).kernels
    schedule = next(x for x in search_space(isa, format, "decode") if checked_kernel(isa, format, x) not in held)
    tuned = f"[tmac]\n[tmac.core.{core}]\nisa = {isa.name}\ndecode.{spec.name} = {schedule}\n"
    (tmp_path / "kcfg.ini").write_text(tuned)
    (source := Path(prebuilt.environment["TMAC_CACHE_DIR"], "llama.cpp", COMMIT)).mkdir(parents=True)  # no download
    assert "The wheel lacks some of these schedules" in said("--kcfg", tmp_path / "kcfg.ini")
    (added := prebuilt.site / "tmac_py/data/kernels/overlay/added.h").touch()
    try:
        assert "The wheel has no build" in said()
    finally:
        added.unlink(), source.rmdir()


def test_a_command_that_needs_the_extra_prints_the_readmes_line(prebuilt, tiny_checkpoint, tmp_path):
    assert README_LINE in (ROOT / "README.md").read_text()
    commands = [["run", "-p", "a"], ["pack", "-o", tmp_path / "a.gguf"], ["quantize", "-o", tmp_path / "b"]]
    for name, *flags in [*commands, ["eval", "--text", ROOT / "README.md"]]:
        said = prebuilt.tmac(name, tiny_checkpoint, *flags, status=1).stderr
        assert README_LINE in said and "Traceback" not in said
    assert README_LINE in prebuilt.run("-c", "from tmac_py import Linear", status=1).stderr


@RELEASE
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_pypi_would_take_it(arch):
    assert release_wheel(arch).stat().st_size < 100e6


@RELEASE
def test_the_arm_wheels_programs_pass_validate(models, tmp_path):
    """They take the place of the host's wheel's own, whose x86 programs are still the reference."""
    require("qemu-aarch64")
    found = pip_installed(release_wheel("x86_64"), tmp_path)
    (found.site / "ziglang/zig").chmod(0o644)
    replaced = list(found.site.glob("tmac_py/data/prebuilt/programs/llama-neon*/*"))
    with zipfile.ZipFile(release_wheel("aarch64")) as wheel:
        for path in replaced:
            path.write_bytes(wheel.read(str(path.relative_to(found.site))))
    assert len(replaced) == 3
    for cpu in ("cortex-a53", "cortex-a76", "max"):
        for kind in ("int_n", "stock"):
            found.tmac("validate", models[kind], "--device", f"qemu:{cpu}")


@RELEASE
@pytest.mark.parametrize("source", ["plain wheel", "git URL"])
def test_without_the_prebuilt_layer_run_compiles(source, real_q4_0, tmp_path):
    found = pip_installed(release_wheel("any") if source == "plain wheel" else f"git+{ROOT.as_uri()}", tmp_path)
    found.environment.pop("TMAC_CACHE_DIR")  # the usual one has llama.cpp's objects, which take minutes
    assert "Paris" in found.tmac("run", real_q4_0, "-p", "What is the capital of France?").stdout
