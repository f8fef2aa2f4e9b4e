import subprocess

from tests.support import ROOT, tmac_command
from tests.support.servers import wait_until
from tmac_py.base import progress


def test_the_most_recent_work_speaks_in_whole_lines_and_quick_work_not_at_all(capsys, monkeypatch):
    with progress.working("Quick"), progress.bar("Quick", 1, unit="step") as quick:
        quick.update()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.05)
    said = []

    def has_said(words):
        said.append(capsys.readouterr().err)
        return words in "".join(said)

    with progress.working("Outer"):
        with progress.bar("Inner", 4, unit="step") as inner:
            inner.update(3)
            wait_until(lambda: has_said("3/4"))
        wait_until(lambda: has_said("Outer (00:0"))
    assert "\r" not in "".join(said) and "".join(said).endswith("\n")


def test_a_command_that_waits_for_anything_is_not_silent(tmp_path):
    """Here it waits for its input, where no code reports progress by itself."""
    assert progress.QUIET_SECONDS < 9
    with (tmp_path / "stderr").open("w") as stderr:
        command = subprocess.Popen(tmac_command("doctor", "-"), stdin=subprocess.PIPE, stderr=stderr, cwd=ROOT)
        with command:
            wait_until(lambda: "so far" in (tmp_path / "stderr").read_text(), 60)
