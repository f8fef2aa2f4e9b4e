#include "tiling_probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "placed_threads.h"
#include "tmac_hooks.h"

namespace {

constexpr int least_vocabulary = 4096;  // of a language model. tmac_py/diagnosis/perplexity.py has the same two numbers
constexpr double most_of_chance = 0.6;  // the loss that it may have, over that of guessing
constexpr const char *passage =
    "The sun rises in the east and sets in the west. There are seven days in a week, and twelve months in a year. "
    "One, two, three, four, five, six, seven.";

double token_loss(const float *logits, int vocabulary, llama_token next) {
    const float best = *std::max_element(logits, logits + vocabulary);
    double total = 0;
    for (int token = 0; token < vocabulary; token++) total += std::exp(logits[token] - best);
    return best + std::log(total) - logits[next];
}

// In nats a token. NaN if the model cannot be run.
double passage_loss(llama_model *model, const llama_vocab *vocab) {
    const int bytes = int(strlen(passage));
    std::vector<llama_token> tokens(bytes + 2);
    const int count = llama_tokenize(vocab, passage, bytes, tokens.data(), int(tokens.size()), true, false);
    llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = count;
    parameters.n_threads = parameters.n_threads_batch = tmac_usual_threads(parameters.n_threads);
    llama_context *context = llama_init_from_model(model, parameters);
    if (!context) return NAN;
    std::vector<int8_t> is_wanted(count, true);
    llama_batch batch = llama_batch_get_one(tokens.data(), count);
    batch.logits = is_wanted.data();
    double loss = llama_decode(context, batch) ? NAN : 0;
    for (int i = 0; i + 1 < count && !std::isnan(loss); i++)
        loss += token_loss(llama_get_logits_ith(context, i), llama_vocab_n_tokens(vocab), tokens[i + 1]) / (count - 1);
    llama_free(context);
    return loss;
}

}  // namespace

bool tmac::has_plausible_tiling(llama_model *model) {
    if (!took_tiling_from_kcfg()) return true;
    const llama_vocab *vocab = llama_model_get_vocab(model);
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE || llama_vocab_n_tokens(vocab) < least_vocabulary) {
        tmac_ggml_warn("this file does not record its tiling, and has too few tokens to be probed with text, "
                       "so bm and kfactor are taken from the kcfg on trust.");
        return true;
    }
    const double loss = passage_loss(model, vocab);
    if (loss < most_of_chance * std::log(llama_vocab_n_tokens(vocab))) return true;
    tmac_ggml_say(
        "tmac: error: with the kcfg's bm and kfactor this model makes nonsense of plain English (perplexity %.3g), "
        "so the file, which does not record its tiling, was converted with others. Use the kcfg that T-MAC "
        "converted it with, from before any retuning; if this is that one, `tmac pack --kcfg --no-check` records "
        "it in a copy. [kcfg]",
        std::exp(loss));
    return false;
}
