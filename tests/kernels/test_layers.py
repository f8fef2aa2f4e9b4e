"""The C files can be read from the bottom up."""

from graphlib import TopologicalSorter

from elftools.elf.elffile import ELFFile

from tmac_py.compiler import objects
from tmac_py.values.isa import AVX2


def global_symbols(path):
    """Those that it defines, and those that it uses."""
    with path.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        used = {x.name: x["st_shndx"] == "SHN_UNDEF" for x in symbols if x["st_info"]["bind"] != "STB_LOCAL"}
    return {name for name in used if not used[name]}, {name for name in used if used[name]}


def test_no_file_needs_another_that_needs_it():
    built = [*objects.runtime_objects(AVX2, for_program=True), *objects.ggml_objects(AVX2, for_program=True)]
    files = {path.stem: global_symbols(path) for path in built}
    needs = {name: {other for other in files if used & files[other][0]} for name, (_, used) in files.items()}
    assert "verify" in needs["choose"] and "ggml_session" in needs["ggml_operations"]
    TopologicalSorter(needs).prepare()  # raises with the files of a cycle
