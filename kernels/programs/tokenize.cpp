// tmac-tokenize MODEL: prints the tokens of standard input, one a line, with none added at either end.
#include "llama_program.h"

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("tmac-tokenize is run by `tmac eval`, not by hand\n", stderr);
        return 2;
    }
    llama_model_params parameters = llama_model_default_params();
    parameters.vocab_only = true;
    const llama_vocab *vocab = llama_model_get_vocab(load_model(argv[1], parameters));
    for (llama_token token : tokenize(vocab, read_file("-"), false)) printf("%d\n", token);
    return fclose(stdout) != 0;
}
