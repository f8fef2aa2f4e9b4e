// What goes into each of the server's batches: one client's prompt, or else a few tokens of answers and their drafts.
// Included by server-context.cpp, after its slots' states.
#pragma once

#include "arithmetic.h"
#include "speculation_defaults.h"

namespace tmac {

class server_steps {
  public:
    void start(const common_params &params, const llama_context *context, bool can_speculate) {
        const bool looks_up = can_speculate && drafts_by_lookup(params);
        *this = {};
        drafts = speculation(looks_up ? llama_model_get_vocab(llama_get_model(context)) : nullptr);
        is_lookup = looks_up;
        longest = looks_up ? longest_draft_for(context) : longest_draft;
        batch_tokens = int(llama_n_ubatch(context));
    }

    void begin_answer(int slot) { drafts.begin_answer(slot); }

    // Prompts and answers take turns. Returns whether it is a prompt's.
    template <typename Slots> bool begin(const Slots &slots, bool may_interrupt_answers) {
        bool has_prompt = false, has_answer = false;
        for (const auto &slot : slots) {
            has_prompt |= slot.state == SLOT_STATE_STARTED || slot.state == SLOT_STATE_PROCESSING_PROMPT;
            has_answer |= slot.state == SLOT_STATE_GENERATING;
        }
        const int64_t now = ggml_time_us();
        if (answering && has_answer) drafts.end_step(answering, drafted / answering, 1e-6 * double(now - began));
        began = now;
        answering = drafted = 0;
        is_prompts_turn = has_prompt && may_interrupt_answers && !is_prompts_turn;
        return is_prompts_turn;
    }

    template <typename Slots> void limit_drafts(common_speculative *drafter, const Slots &drafting, size_t generating) {
        std::vector<speculation::sequence> sequences;
        for (const auto *slot : drafting) {
            const auto &wishes = slot->task->params;
            const bool needs_single_tokens =
                wishes.post_sampling_probs && wishes.sampling.n_probs > 0;  // llama.cpp's limit
            const int room = std::min(
                {slot->get_n_draft_max(), wishes.speculative.draft.n_max, longest, batch_tokens / int(generating) - 1});
            const bool may_draft = drafting.size() == generating && !needs_single_tokens;
            sequences.push_back({slot->id, &slot->spec_prompt, slot->sampled, may_draft ? room : 0});
        }
        const int length = drafts.choose_length(sequences);
        for (const auto *slot : drafting) {
            auto &own = common_speculative_get_draft_params(drafter, slot->id);
            own.n_max = length;
            own.drafting = length > 0;
        }
    }

    template <typename Slots> void count_answers(const Slots &generating) {
        answering = int(generating.size());
        for (const auto *slot : generating) {
            drafted += int(slot->spec_draft.size());
            if (!is_lookup) drafts.drafted(slot->id, slot->spec_draft);
        }
    }

    // A batch of over TMAC_FEW_TOKENS answers has no drafts, so it can be split anywhere.
    int most_tokens(int otherwise) const {
        return answering && !drafted ? std::min(otherwise, TMAC_FEW_TOKENS) : otherwise;
    }

  private:
    speculation drafts;
    bool is_lookup = false, is_prompts_turn = false;
    int longest = 0, batch_tokens = 0;
    int answering = 0, drafted = 0;  // in the step under way
    int64_t began = 0;
};

}  // namespace tmac
