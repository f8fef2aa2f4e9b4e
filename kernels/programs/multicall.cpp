// Runs the program whose name tmac_py/llama_build/programs.py has written into this copy of the file.
// Going by argv[0] would break a copy that is renamed, as Android's packaging makes people do.
#include <cstdio>
#include <string>

using entry_point = int(int argc, char **argv);
entry_point *find_program(const std::string &name);  // generated from multicall.txt

static volatile char stamp[] = "tmac: the name of a program goes here";

int main(int argc, char **argv) {
    std::string name;
    for (volatile char *letter = stamp; *letter; letter++) name += *letter;
    if (entry_point *program = find_program(name)) return program(argc, argv);
    fputs("This file is no program yet. `tmac build` makes the programs from it, and prints their folder.\n", stderr);
    return 2;
}
