// tmac-witness MODEL QUESTIONS_FILE
//
// Prints llama.cpp's tokens and log-probabilities for a model, which tmac_py/witness judges. The questions are lists of
// numbers, each after its length: (the number of texts, how many tokens to decode singly), each text's bytes, a
// passage's tokens, and for each of its positions the tokens whose log-probabilities are wanted, or -N for the N
// likeliest. The answers are the lines "ends", "tokens", "likeliest" and "predicts".
#include <cmath>
#include <numeric>

#include "exact_context.h"

std::vector<ggml_backend_buffer_type_t> &ggml_backend_cpu_get_extra_buffer_types();

namespace {

std::vector<llama_token> next_list(char *&at) {
    std::vector<llama_token> numbers(strtol(at, &at, 10));
    for (llama_token &number : numbers) number = llama_token(strtol(at, &at, 10));
    return numbers;
}

void print_tokens(const char *word, const std::vector<llama_token> &tokens) {
    fputs(word, stdout);
    for (llama_token token : tokens) printf(" %d", token);
    puts("");
    fflush(stdout);  // they count even if the model then fails to run
}

void print_prediction(const float *logits, int vocabulary, std::vector<llama_token> wanted) {
    if (int count = std::min(-wanted[0], vocabulary); count > 0) {
        wanted.resize(vocabulary);
        std::iota(wanted.begin(), wanted.end(), 0);
        std::partial_sort(wanted.begin(), wanted.begin() + count, wanted.end(),
                          [&](int a, int b) { return logits[a] > logits[b]; });
        wanted.resize(count);
        print_tokens("likeliest", wanted);
    }
    double best = *std::max_element(logits, logits + vocabulary), total = 0;
    for (int token = 0; token < vocabulary; token++) total += expf(float(logits[token] - best));
    fputs("predicts", stdout);
    for (llama_token token : wanted) printf(" %.6f", token < vocabulary ? logits[token] - best - log(total) : -1e9);
    puts("");
}

}  // namespace

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("tmac-witness is run by `tmac pack` and `tmac validate`, not by hand\n", stderr);
        return 2;
    }
    // Only tmac's, which is the first. What that leaves must stay as it is in the file, for multiply_exactly.
    ggml_backend_cpu_get_extra_buffer_types().resize(1);
    llama_model *model = load_model(argv[1], llama_model_default_params());
    const llama_vocab *vocab = llama_model_get_vocab(model);
    std::string questions = read_file(argv[2]);
    char *at = questions.data();
    const std::vector<llama_token> counts = next_list(at);

    std::vector<llama_token> ends;
    for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++)
        if (llama_vocab_is_eog(vocab, token)) ends.push_back(token);
    print_tokens("ends", ends);
    for (int index = 0; index < counts.at(0); index++) {
        std::vector<llama_token> bytes = next_list(at);
        print_tokens("tokens", tokenize(vocab, std::string(bytes.begin(), bytes.end()), true));
    }

    std::vector<llama_token> passage = next_list(at);
    const int length = int(passage.size());
    llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = length;
    parameters.n_threads = parameters.n_threads_batch = thread_count(0);
    llama_context *context = llama_init_from_model(model, exact_context_params(parameters));
    if (!context) return 1;

    llama_batch batch = llama_batch_init(length, 0, 1);
    for (int done = 0; done < length; done += batch.n_tokens) {
        batch.n_tokens = std::max(1, length - counts.at(1) - done);
        std::vector<std::vector<llama_token>> wanted;
        for (int i = 0; i < batch.n_tokens; i++) {
            wanted.push_back(next_list(at));
            batch.token[i] = passage[done + i];
            batch.pos[i] = done + i;
            batch.logits[i] = !wanted[i].empty();
            batch.n_seq_id[i] = 1;
            batch.seq_id[i][0] = 0;
        }
        if (llama_decode(context, batch)) return 1;
        for (int i = 0; i < batch.n_tokens; i++)
            if (batch.logits[i])
                print_prediction(llama_get_logits_ith(context, i), llama_vocab_n_tokens(vocab), wanted[i]);
    }
    return fclose(stdout) != 0;
}
