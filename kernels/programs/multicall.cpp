// Runs the program whose name tmac_py/llama_build/programs.py has written into this copy of the file.
// Going by argv[0] would break a copy that is renamed, as Android's packaging makes people do.
#include <cstdio>
#include <string>

using entry_point = int(int argc, char **argv);
entry_point llama_bench, llama_cli, llama_completion, llama_fit_params, llama_imatrix, llama_perplexity, llama_quantize,
    llama_server, tmac_generate, tmac_logits, tmac_score, tmac_tokenize, tmac_witness;

static volatile char stamp[] = "tmac: the name of a program goes here";

int main(int argc, char **argv) {
    const struct {
        const char *name;
        entry_point *run;
    } programs[] = {
        {"llama-bench", llama_bench},
        {"llama-cli", llama_cli},
        {"llama-completion", llama_completion},
        {"llama-fit-params", llama_fit_params},
        {"llama-imatrix", llama_imatrix},
        {"llama-perplexity", llama_perplexity},
        {"llama-quantize", llama_quantize},
        {"llama-server", llama_server},
        {"tmac-generate", tmac_generate},
        {"tmac-logits", tmac_logits},
        {"tmac-score", tmac_score},
        {"tmac-tokenize", tmac_tokenize},
        {"tmac-witness", tmac_witness},
    };
    std::string name;
    for (volatile char *letter = stamp; *letter; letter++) name += *letter;
    for (const auto &program : programs)
        if (name == program.name) return program.run(argc, argv);
    fputs("This file is no program yet. `tmac build` makes the programs from it, and prints their folder.\n", stderr);
    return 2;
}
