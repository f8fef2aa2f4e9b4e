// tmac-logits MODEL LENGTH < TOKENS > LOGITS
//
// Reads windows of LENGTH int32 tokens, and writes float32 logits for each token of a window but its last.
#include "llama_program.h"

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("tmac-logits is run by `tmac eval`, not by hand\n", stderr);
        return 2;
    }
    llama_model *model = load_model(argv[1], llama_model_default_params());
    const size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    const int length = atoi(argv[2]), batch_tokens = std::min(length, 512);

    llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = length;
    parameters.n_batch = parameters.n_ubatch = batch_tokens;
    parameters.n_threads = parameters.n_threads_batch = thread_count(0);
    llama_context *context = llama_init_from_model(model, parameters);
    if (!context) return 1;

    llama_batch batch = llama_batch_init(batch_tokens, 0, 1);
    std::vector<llama_token> window(length);
    while (fread(window.data(), sizeof(llama_token), length, stdin) == window.size()) {
        llama_memory_clear(llama_get_memory(context), true);
        for (int done = 0; done < length - 1; done += batch.n_tokens) {
            batch.n_tokens = std::min(batch_tokens, length - 1 - done);
            for (int i = 0; i < batch.n_tokens; i++) {
                batch.token[i] = window[done + i];
                batch.pos[i] = done + i;
                batch.logits[i] = true;
                batch.n_seq_id[i] = 1;
                batch.seq_id[i][0] = 0;
            }
            if (llama_decode(context, batch)) return 1;
            const size_t count = vocabulary * batch.n_tokens;
            if (fwrite(llama_get_logits(context), sizeof(float), count, stdout) != count) return 1;
        }
    }
    return fclose(stdout) != 0;
}
