"""Stand-ins for what the vendors' SDKs make: the right names and build ids, and nothing inside."""

import json
import shutil

from tests.support import ROOT

PTE = ROOT / "tests/diagnosis/hybrid.pte"
LIBRARIES = ("libQnnHtp.so", "libQnnSystem.so", "libQnnHtpV75Stub.so", "libQnnHtpV75Skel.so")


def genie_bundle(folder):
    """A sound one for an 8 Gen 3, of Llama 3. Returns its dialog config."""
    folder.mkdir(exist_ok=True)
    for name in (*LIBRARIES, "part_1_of_2.bin", "part_2_of_2.bin"):
        (folder / name).write_bytes(b"\0v2.37.0.250724175447_124859\0")
    tokens = [{"content": f"<|{x}|>"} for x in ("begin_of_text", "start_header_id", "end_header_id", "eot_id")]
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": tokens}))
    (folder / "htp.json").write_text(json.dumps({"devices": [{"soc_model": 57, "dsp_arch": "v75"}]}))
    return shutil.copy(ROOT / "tests/diagnosis/dialog.json", folder / "dialog.json")


def edit(path, old, new):
    content = path.read_bytes()
    assert old.encode() in content
    path.write_bytes(content.replace(old.encode(), new.encode()))
