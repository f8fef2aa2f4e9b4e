// tmac-score MODEL PROMPT_FILE TEXT_FILE MAX_TOKENS MARGIN
//
// Could greedy decoding of MODEL have written this text, give or take near-ties? It looks for tokens that spell the
// text, each within MARGIN of the best logit; failing that, it takes the likeliest tokens that do spell it.
// It prints a line per token: the logit gap to the best token, then that token's and the best one's text in hex.
#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "exact_context.h"

namespace {

const char *const white_space = " \t\r\n";
const char *const replacement = "\xef\xbf\xbd";  // what a front end shows for a byte that is no character

std::string hex(const std::string &text) {
    std::string digits = "x";
    for (unsigned char byte : text) digits += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    return digits;
}

struct failed_decoding {};

struct step {
    llama_token token, best;
    float gap;
    size_t consumed;
};

struct walker {
    llama_context *context;
    const llama_vocab *vocab;
    std::vector<std::string> pieces;
    std::string text;
    int prompt_tokens, max_tokens, evaluations_left;
    std::vector<step> path;
    std::vector<llama_token> seen;

    // Front ends trim the white space around the text, and hold back a character that the token limit cuts.
    bool spells(llama_token token, size_t &at) const {
        if (llama_vocab_is_eog(vocab, token)) return at == text.size();
        const std::string &piece = pieces[token];
        const bool is_lone_byte = piece.size() == 1 && piece[0] & 0x80 && piece[0] != *replacement;
        if (is_lone_byte && !text.compare(at, 3, replacement)) {
            at += 3;
            return true;
        }
        size_t i = at ? 0 : std::min(piece.find_first_not_of(white_space), piece.size());
        for (; i < piece.size() && at < text.size(); i++, at++)
            if (piece[i] != text[at]) return false;
        size_t rest = piece.find_first_not_of(white_space, i);
        return rest == std::string::npos || (piece[rest] & 0x80 && max_tokens - int(path.size()) <= 3);
    }

    std::vector<step> options(size_t at) const {
        const float *logits = llama_get_logits_ith(context, -1);
        auto best = llama_token(std::max_element(logits, logits + pieces.size()) - logits);
        std::vector<step> found;
        for (llama_token token = 0; token < llama_token(pieces.size()); token++)
            if (size_t next = at; spells(token, next))
                found.push_back({token, best, logits[best] - logits[token], next});
        std::stable_sort(found.begin(), found.end(), [](const step &a, const step &b) { return a.gap < b.gap; });
        return found;
    }

    // A recurrent state cannot go back, so it starts again.
    void decode(llama_token *tokens, int count, int position) {
        seen.resize(position);
        seen.insert(seen.end(), tokens, tokens + count);
        if (!llama_memory_seq_rm(llama_get_memory(context), 0, position, -1)) {
            llama_memory_clear(llama_get_memory(context), true);
            position = 0;
        }
        if (llama_decode(context, llama_batch_get_one(&seen[position], int(seen.size()) - position)))
            throw failed_decoding();
    }

    // Returns whether this step ends the generation; if not, the model has moved on to the next one.
    bool take(step chosen) {
        path.push_back(chosen);
        if (llama_vocab_is_eog(vocab, chosen.token) || int(path.size()) == max_tokens) return true;
        decode(&chosen.token, 1, prompt_tokens + int(path.size()) - 1);
        return false;
    }

    // Several tokens can spell the same letters, so a dead end is no proof until the others have been tried.
    bool search(size_t at, float margin) {
        for (const step &option : options(at)) {
            if (option.gap > margin || evaluations_left-- <= 0) break;
            if (take(option) ? option.consumed == text.size() : search(option.consumed, margin)) return true;
            path.pop_back();
        }
        return false;
    }

    void follow() {
        for (size_t at = 0;;) {
            std::vector<step> found = options(at);
            auto next = std::find_if(found.begin(), found.end(),
                                     [&](const step &s) { return s.gap == 0 || s.consumed > at || at == text.size(); });
            if (next == found.end() || take(*next) || (at == text.size() && next->gap > 0)) return;
            at = next->consumed;
        }
    }
};

void score(walker walk, std::vector<llama_token> prompt, float margin) {
    if (!walk.context) exit(1);
    for (llama_token token = 0; token < llama_vocab_n_tokens(walk.vocab); token++)
        walk.pieces.push_back(piece_of(walk.vocab, token, false));
    walk.decode(prompt.data(), walk.prompt_tokens, 0);
    if (!walk.search(0, margin)) {
        walk.decode(prompt.data(), walk.prompt_tokens, 0);
        walk.follow();
    }
    for (const step &s : walk.path)
        printf("token %f %s %s\n", s.gap, hex(piece_of(walk.vocab, s.token, true)).c_str(),
               hex(piece_of(walk.vocab, s.best, true)).c_str());
    printf("unread %zu\n", walk.text.size() - (walk.path.empty() ? 0 : walk.path.back().consumed));
}

}  // namespace

int main(int argc, char **argv) {
    if (argc != 6) {
        fputs("tmac-score is run by `tmac validate`, not by hand\n", stderr);
        return 2;
    }
    llama_model_params loading = llama_model_default_params();
    loading.use_extra_bufts = false;  // a stock file is its own reference, so it must stay off the kernels under test
    llama_model *model = load_model(argv[1], loading);
    const llama_vocab *vocab = llama_model_get_vocab(model);
    std::vector<llama_token> tokens = tokenize(vocab, read_file(argv[2]), true);
    int count = int(tokens.size()), max_tokens = atoi(argv[4]);

    llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = count + max_tokens + 1;
    parameters.n_threads = parameters.n_threads_batch = std::min(thread_count(0), 8);
    // ggml's float16 sums can overflow on a sound model. The second way cannot, and is slow.
    for (const llama_context_params &way : {parameters, exact_context_params(parameters)}) {
        try {
            llama_context *context = llama_init_from_model(model, way);
            score({context, vocab, {}, read_file(argv[3]), count, max_tokens, 4 * max_tokens, {}, {}}, tokens,
                  float(atof(argv[5])));
            return 0;
        } catch (const failed_decoding &) {
            continue;
        }
    }
    return 1;
}
