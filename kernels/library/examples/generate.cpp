// generate MODEL PROMPT
//
// An ordinary program on llama.cpp, but for add_tmac.
#include <cstdio>
#include <cstring>
#include <vector>

#include "llama.h"
#include "tmac_ggml.h"

// If this fails, stock files still run, on ggml's own kernels.
static void add_tmac() {
    tmac_ggml_options options = TMAC_DEFAULT_GGML_OPTIONS;
    options.log = [](const char *line, void *) { fprintf(stderr, "%s\n", line); };
    tmac_error error;
    if (tmac_add_to_ggml(&options, &error)) fprintf(stderr, "tmac is not in use: %s. %s.\n", error.cause, error.fix);
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: generate MODEL PROMPT\n", stderr);
        return 2;
    }
    llama_backend_init();
    add_tmac();

    llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    llama_context_params settings = llama_context_default_params();
    settings.n_threads = settings.n_threads_batch = 2;
    llama_context *context = model ? llama_init_from_model(model, settings) : nullptr;
    if (!context) return 1;

    const llama_vocab *vocab = llama_model_get_vocab(model);
    std::vector<llama_token> tokens(settings.n_ctx);
    int count = llama_tokenize(vocab, argv[2], int(strlen(argv[2])), tokens.data(), int(tokens.size()), true, true);
    if (count < 1) {
        fputs("The prompt is empty or too long\n", stderr);
        return 2;
    }
    llama_sampler *greedy = llama_sampler_init_greedy();
    for (int step = 0; step < 16; step++, count = 1) {
        if (llama_decode(context, llama_batch_get_one(tokens.data(), count))) return 1;
        tokens[0] = llama_sampler_sample(greedy, context, -1);
        char piece[256];
        int length = llama_token_to_piece(vocab, tokens[0], piece, sizeof piece, 0, false);
        fwrite(piece, 1, length > 0 ? length : 0, stdout);
    }
    puts("");
    llama_sampler_free(greedy);
    llama_free(context);
    llama_model_free(model);
}
