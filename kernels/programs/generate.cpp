// tmac-generate MODEL PROMPT_FILE MAX_TOKENS CONTEXT THREADS TEMPERATURE [SEED [SPECULATES [LORA]...]]
//
// Continues the prompt, and writes the text as it comes. THREADS may be 0, for the usual number. Sampling is
// llama-cli's: top-k, top-p, min-p and then the temperature, with the model's own values where its file has them.
// The log's last line is "tmac-generate: PROMPT_TOKENS_PER_SECOND GENERATED_TOKENS_PER_SECOND END", where END is "stop"
// if the model ended its turn, and else "length".
#include "ggml-cpu.h"
#include "llama_program.h"
#include "speculation.h"

namespace {

float sampling_value(const llama_model *model, llama_model_meta_key key, float usual) {
    char text[64];
    return llama_model_meta_val_str(model, llama_model_meta_key_str(key), text, sizeof text) > 0 ? float(atof(text))
                                                                                                 : usual;
}

llama_sampler *sampler_for(const llama_model *model, float temperature, uint32_t seed) {
    llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    int32_t count = 0;
    const llama_vocab *vocab = llama_model_get_vocab(model);
    const llama_token *suppressed = llama_vocab_get_suppress_tokens(vocab, &count);
    std::vector<llama_logit_bias> biases;
    for (int i = 0; i < count; i++) biases.push_back({suppressed[i], -__builtin_inff()});
    if (count)
        llama_sampler_chain_add(chain,
                                llama_sampler_init_logit_bias(llama_vocab_n_tokens(vocab), count, biases.data()));
    if (temperature == 0) {
        llama_sampler_chain_add(chain, llama_sampler_init_greedy());
        return chain;
    }
    for (llama_sampler *step :
         {llama_sampler_init_top_k(int(sampling_value(model, LLAMA_MODEL_META_KEY_SAMPLING_TOP_K, 40))),
          llama_sampler_init_top_p(sampling_value(model, LLAMA_MODEL_META_KEY_SAMPLING_TOP_P, 0.95f), 0),
          llama_sampler_init_min_p(sampling_value(model, LLAMA_MODEL_META_KEY_SAMPLING_MIN_P, 0.05f), 0),
          llama_sampler_init_temp(temperature), llama_sampler_init_dist(seed)})
        llama_sampler_chain_add(chain, step);
    return chain;
}

void apply_adapters(llama_model *model, llama_context *context, char **paths) {
    std::vector<llama_adapter_lora *> adapters;
    for (; *paths; paths++)
        if (!adapters.emplace_back(llama_adapter_lora_init(model, *paths))) exit(1);
    std::vector<float> scales(adapters.size(), 1);
    if (!adapters.empty() && llama_set_adapters_lora(context, adapters.data(), adapters.size(), scales.data())) exit(1);
}

void decode(llama_context *context, llama_token *tokens, int count) {
    for (int done = 0, most = int(llama_n_batch(context)); done < count; done += most)
        if (llama_decode(context, llama_batch_get_one(tokens + done, std::min(most, count - done)))) exit(1);
    llama_synchronize(context);
}

// Gives the answer's tokens one by one. Each is sampled after the text before it, so a draft changes only the speed.
class answer {
  public:
    answer(llama_context *context, llama_sampler *sampler, tmac::tokens prompt, int longest_draft)
        : context(context), sampler(sampler), text(std::move(prompt)), longest_draft(longest_draft),
          drafts(llama_model_get_vocab(llama_get_model(context))), last(llama_sampler_sample(sampler, context, -1)) {}

    llama_token token() const { return last; }

    // `room` is how many more may follow the next.
    void advance(int room) {
        if (checked + 1 < batch.n_tokens && batch.token[checked + 1] == last) {
            checked++;
            accepted++;
        } else {
            decode_with_draft(room);
        }
        text.push_back(last);
        last = llama_sampler_sample(sampler, context, checked);
    }

    int drafted = 0, accepted = 0;

  private:
    void decode_with_draft(int room) {
        const llama_pos position = llama_pos(text.size());
        if (checked + 1 < batch.n_tokens && !llama_memory_seq_rm(llama_get_memory(context), 0, position, -1)) {
            fputs("tmac: error: a draft could not be rolled back. Run with --no-speculation. [arguments]\n", stderr);
            exit(1);
        }
        const int64_t now = ggml_time_us();
        if (batch.n_tokens) drafts.end_step(1, batch.n_tokens - 1, 1e-6 * double(now - began));
        const int length = drafts.choose_length({{0, &text, last, std::min(room, longest_draft)}});
        for (int i = 0; i <= length; i++) {
            batch.token[i] = i ? drafts.looked_up(0)[i - 1] : last;
            batch.pos[i] = position + i;
            batch.n_seq_id[i] = 1;
            batch.seq_id[i][0] = 0;
            batch.logits[i] = true;
        }
        batch.n_tokens = 1 + length;
        checked = 0;
        drafted += length;
        began = now;
        if (llama_decode(context, batch)) exit(1);
    }

    llama_context *context;
    llama_sampler *sampler;
    tmac::tokens text;  // without the last
    int longest_draft;
    tmac::speculation drafts;
    llama_token last;
    llama_batch batch = llama_batch_init(TMAC_FEW_TOKENS, 0, 1);
    int checked = 0;  // the token of the batch after which the last was sampled
    int64_t began = 0;
};

double per_second(int tokens, int64_t microseconds) {
    return 1e6 * tokens / double(std::max<int64_t>(microseconds, 1));
}

}  // namespace

int main(int argc, char **argv) {
    if (argc < 7) {
        fputs("tmac-generate is run by `tmac run`, not by hand\n", stderr);
        return 2;
    }
    llama_model *model = load_model(argv[1], llama_model_default_params());
    const llama_vocab *vocab = llama_model_get_vocab(model);
    std::vector<llama_token> prompt = tokenize(vocab, read_file(argv[2]), true);
    int count = int(prompt.size()), longest = atoi(argv[4]), most = std::min(atoi(argv[3]), longest - count);
    if (!count) {
        fputs("tmac: error: the prompt has no tokens. Give some text with -p. [arguments]\n", stderr);
        return 1;
    }
    if (most < 1) {
        fprintf(stderr, "the prompt is too long: %d tokens, for a context of %d\n", count, longest);
        return 1;
    }

    llama_context_params parameters = llama_context_default_params();
    const bool speculates = most > TMAC_FEW_TOKENS && (argc <= 8 || atoi(argv[8]));
    parameters.n_ctx = count + most;
    parameters.n_rs_seq = speculates ? tmac::longest_recurrent_draft : 0;
    parameters.n_threads = parameters.n_threads_batch = thread_count(atoi(argv[5]));
    llama_context *context = llama_init_from_model(model, parameters);
    if (!context) return 1;
    // Without a pool, ggml would start its threads again for every token.
    ggml_threadpool_params pool = ggml_threadpool_params_default(parameters.n_threads);
    llama_attach_threadpool(context, ggml_threadpool_new(&pool), nullptr);
    llama_sampler *sampler =
        sampler_for(model, float(atof(argv[6])), argc > 7 ? uint32_t(atoll(argv[7])) : LLAMA_DEFAULT_SEED);
    apply_adapters(model, context, argv + std::min(argc, 9));

    // A first token brings the mapped weights into memory, which would otherwise count against the prompt.
    decode(context, prompt.data(), 1);
    llama_memory_clear(llama_get_memory(context), true);

    int64_t started = ggml_time_us();
    decode(context, prompt.data(), count);
    int64_t prompted = ggml_time_us();
    int decoded = 0;
    bool has_ended = false;
    answer said(context, sampler, prompt, speculates ? tmac::longest_draft_for(context) : 0);
    for (; !(has_ended = llama_vocab_is_eog(vocab, said.token())); decoded++) {
        std::string piece = piece_of(vocab, said.token(), false);
        if (fwrite(piece.data(), 1, piece.size(), stdout) != piece.size() || fflush(stdout)) return 1;
        if (decoded + 1 == most) break;
        said.advance(most - decoded - 2);
    }
    if (said.drafted) fprintf(stderr, "tmac: %d of %d drafted tokens were right\n", said.accepted, said.drafted);
    fprintf(stderr, "tmac-generate: %.1f %.1f %s\n", per_second(count, prompted - started),
            per_second(decoded, ggml_time_us() - prompted), has_ended ? "stop" : "length");
    return 0;
}
