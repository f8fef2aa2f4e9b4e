#include "kcfg_keys.h"

#include <string.h>

#include "text.h"

/* What may follow "kernels." in [tmac]. */
static const char subjects[] =
    "attention f32 f16 bf16 q1_0 q2_0 q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k tq1_0 tq2_0 iq1_s iq1_m iq2_xxs"
    " iq2_xs iq2_s iq3_xxs iq3_s iq4_nl iq4_xs mxfp4 nvfp4";
static const char *const settings[] = {
    "version", "table_bits", "cpus", "threads", "kernels", "isa", "decode", "prefill", "panels", "attention",
};

/* Whether so many changed, added, dropped or swapped letters make the first `length` of `text` the word. */
static bool is_within_edits(const char *text, size_t length, const char *word, int edits) {
    for (; length && *word && *text == *word; length--) {
        text++;
        word++;
    }
    if (!length || !*word) return length + strlen(word) <= (size_t) edits;
    if (!edits) return false;
    const bool is_swap = length > 1 && text[0] == word[1] && text[1] == word[0];
    return is_within_edits(text + 1, length - 1, word + 1, edits - 1) ||
           is_within_edits(text + 1, length - 1, word, edits - 1) ||
           is_within_edits(text, length, word + 1, edits - 1) ||
           (is_swap && is_within_edits(text + 2, length - 2, word + 2, edits - 1));
}

static bool resembles(const char *text, size_t length, const char *word) {
    return is_within_edits(text, length, word, strlen(word) > 4 ? 2 : 1);
}

static const char *after(const char *text, const char *prefix) {
    return tmac_starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

static bool is_a_shape(const char *text) { return text && text[0] == 'm' && text[1] >= '0' && text[1] <= '9'; }

static bool is_a_setting(const char *section, const char *key) {
    const char *subject = after(key, "kernels.");
    if (!strcmp(section, "tmac"))
        return subject ? tmac_is_among(subject, subjects)
                       : tmac_is_among(key, "version table_bits cpus threads kernels");
    if (!after(section, "tmac.core.")) return false;
    return tmac_is_among(key, "isa cpus panels attention") || is_a_shape(subject) || after(key, "decode.") ||
           after(key, "prefill.");
}

bool tmac_is_mistaken_key(const char *section, const char *key) {
    if (!(after(section, "tmac") || after(section, "qgemm_lut_")) || is_a_setting(section, key)) return false;
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        if (resembles(key, strcspn(key, "."), settings[i]) || resembles(key, strcspn(key, "._- "), settings[i]))
            return true;
    return false;
}

bool tmac_is_mistaken_section(const char *section) {
    return strcmp(section, "tmac") && !after(section, "tmac.core.") &&
           resembles(section, strcspn(section, "._ "), "tmac");
}
