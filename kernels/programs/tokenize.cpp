// tmac-tokenize MODEL: prints the tokens of standard input, one a line, with none added at either end.
#include <cstdio>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "llama.h"

static void log_errors(ggml_log_level level, const char *text, void *) {
    if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

int main(int argc, char **argv) {
    if (argc != 2) return fputs("tmac-tokenize is run by `tmac eval`, not by hand\n", stderr), 2;
    llama_log_set(log_errors, nullptr);
    llama_backend_init();
    llama_model_params parameters = llama_model_default_params();
    parameters.vocab_only = true;
    llama_model *model = llama_model_load_from_file(argv[1], parameters);
    if (!model) return 1;
    std::string text{std::istreambuf_iterator<char>(std::cin), {}};
    std::vector<llama_token> tokens(3 * text.size() + 8);  // a space may become the three bytes of SentencePiece's mark
    int count = llama_tokenize(llama_model_get_vocab(model), text.data(), int(text.size()), tokens.data(),
                               int(tokens.size()), false, true);
    for (int i = 0; i < count; i++) printf("%d\n", tokens[i]);
    return count < 0 || fclose(stdout);
}
