#include "kcfg_keys.h"

#include <stdio.h>
#include <string.h>

#define MAX_WORD 16

/* What may follow "kernels." in [tmac]. */
static const char subjects[] =
    " attention f32 f16 bf16 q1_0 q2_0 q4_0 q4_1 q5_0 q5_1 q8_0 q2_k q3_k q4_k q5_k q6_k tq1_0 tq2_0 iq1_s iq1_m iq2_xxs"
    " iq2_xs iq2_s iq3_xxs iq3_s iq4_nl iq4_xs mxfp4 nvfp4 ";
static const char *const settings[] = {
    "version", "table_bits", "cpus", "threads", "kernels", "isa", "decode", "prefill", "panels", "attention",
};

static bool is_among(const char *word, const char *words) {
    char spaced[MAX_WORD + 8];
    snprintf(spaced, sizeof spaced, " %s ", word);
    return strlen(word) <= MAX_WORD && !strchr(word, ' ') && strstr(words, spaced);
}

/* Whether so many changed, added, dropped or swapped letters make the first `length` of `text` the word. */
static bool is_within(const char *text, size_t length, const char *word, int edits) {
    for (; length && *word && *text == *word; length--) {
        text++;
        word++;
    }
    if (!length || !*word) return length + strlen(word) <= (size_t) edits;
    if (!edits) return false;
    const bool is_swap = length > 1 && text[0] == word[1] && text[1] == word[0];
    return is_within(text + 1, length - 1, word + 1, edits - 1) || is_within(text + 1, length - 1, word, edits - 1) ||
           is_within(text, length, word + 1, edits - 1) ||
           (is_swap && is_within(text + 2, length - 2, word + 2, edits - 1));
}

static bool resembles(const char *text, size_t length, const char *word) {
    return is_within(text, length, word, strlen(word) > 4 ? 2 : 1);
}

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) ? NULL : text + strlen(prefix);
}

static bool is_a_shape(const char *text) { return text && text[0] == 'm' && text[1] >= '0' && text[1] <= '9'; }

static bool is_a_setting(const char *section, const char *key) {
    const char *subject = after(key, "kernels.");
    if (!strcmp(section, "tmac"))
        return subject ? is_among(subject, subjects) : is_among(key, " version table_bits cpus threads kernels ");
    if (!after(section, "tmac.core.")) return false;
    return is_among(key, " isa cpus panels attention ") || is_a_shape(subject) || after(key, "decode.") ||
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
