#include "kcfg.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kcfg_keys.h"
#include "os/os.h"
#include "sources/int_n.h"
#include "status.h"
#include "text.h"

#define MAX_BYTES (1 << 20)
#define MAX_ENTRIES 16384
#define VERSION "1"
#define TILING_PREFIX "qgemm_lut_"
#define CORE_PREFIX "tmac.core."
#define FAIL(fix, ...) tmac_fail(error, TMAC_ERROR_KCFG, fix, __VA_ARGS__)

typedef struct {
    const char *section, *key, *value;
} entry;

struct tmac_kcfg {
    char origin[400];
    char *text;
    int count;
    entry entries[MAX_ENTRIES];
};

static bool is_ours(const char *section) { return !strcmp(section, "tmac") || tmac_starts_with(section, CORE_PREFIX); }

/* A core's id may hold capitals, as in GenuineIntel. */
static bool is_in_capitals(const char *section) {
    char start[16];
    snprintf(start, sizeof start, "%s", section);
    if (tmac_starts_with(tmac_lowered(start), TILING_PREFIX)) return strpbrk(section, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
    return is_ours(start) && !is_ours(section);
}

static tmac_status read_entries(tmac_kcfg *kcfg, tmac_error *error) {
    char *next = kcfg->text + (tmac_starts_with(kcfg->text, "\xef\xbb\xbf") ? 3 : 0), *line;
    const char *section = NULL;
    for (int number = 1; (line = tmac_next_line(&next)); number++) {
        line[strcspn(line, "#;")] = 0;
        line = tmac_trim(line);
        size_t length = strlen(line), key_length = strcspn(line, "=:");
        if (!length) continue;
        if (line[0] == '[' && line[length - 1] == ']') {
            line[length - 1] = 0;
            if (is_in_capitals(section = tmac_trim(line + 1)))
                return FAIL("Write it in small letters",
                            "line %d of the kcfg %s names a section in capitals, which no "
                            "runtime would find",
                            number, kcfg->origin);
            continue;
        }
        if (!section || key_length == length)
            return FAIL("Correct it, or use the kcfg that `tmac pack` wrote",
                        "line %d of the kcfg %s is neither a "
                        "[section] nor a key = value in one",
                        number, kcfg->origin);
        if (kcfg->count == MAX_ENTRIES)
            return FAIL("Use one kcfg for each model", "the kcfg %s has over %d values", kcfg->origin, MAX_ENTRIES);
        line[key_length] = 0;
        entry found = {section, tmac_lowered(tmac_trim(line)), tmac_trim(line + key_length + 1)};
        const char *earlier = tmac_kcfg_get(kcfg, section, found.key);
        if (earlier && strcmp(earlier, found.value))
            return FAIL("Delete one of the two", "line %d of the kcfg %s gives %s a second, different value", number,
                        kcfg->origin, found.key);
        kcfg->entries[kcfg->count++] = found;
    }
    return TMAC_OK;
}

static tmac_status check_settings(const tmac_kcfg *kcfg, tmac_error *error) {
    const char *version = tmac_kcfg_get(kcfg, "tmac", "version"), *bits = tmac_kcfg_get(kcfg, "tmac", "table_bits");
    if (version && strcmp(version, VERSION))
        return FAIL("Upgrade tmac and run `tmac build` again",
                    "the kcfg %s has version %s, and this build reads "
                    "version " VERSION,
                    kcfg->origin, version);
    if (bits && strcmp(bits, "8") && strcmp(bits, "16"))
        return FAIL("Make it 8 or 16", "the kcfg %s gives table_bits as %.20s", kcfg->origin, bits);
    for (const entry *e = kcfg->entries; e < kcfg->entries + kcfg->count; e++) {
        if (tmac_is_mistaken_section(e->section) || tmac_is_mistaken_key(e->section, e->key))
            return FAIL("Correct it; `tmac inspect` of the kcfg says how",
                        "%.40s in [%.60s] of the kcfg %s is misspelt "
                        "or in the wrong section, and would do nothing",
                        e->key, e->section, kcfg->origin);
        if (is_ours(e->section) && tmac_starts_with(e->key, "kernels") && strcmp(e->value, "tmac") &&
            strcmp(e->value, "ggml"))
            return FAIL("Make it tmac or ggml", "the kcfg %s gives %.40s as %.20s", kcfg->origin, e->key, e->value);
    }
    return TMAC_OK;
}

/* Takes over `text`. */
static tmac_status from_text(char *text, const char *origin, tmac_kcfg **result, tmac_error *error) {
    tmac_kcfg *kcfg = text ? calloc(1, sizeof *kcfg) : NULL;
    if (!kcfg) {
        free(text);
        return tmac_out_of_memory(error);
    }
    kcfg->text = text;
    snprintf(kcfg->origin, sizeof kcfg->origin, "%s", origin);
    tmac_status status = read_entries(kcfg, error);
    if (!status) status = check_settings(kcfg, error);
    if (status) tmac_kcfg_free(kcfg);
    else *result = kcfg;
    return status;
}

tmac_status tmac_kcfg_load(const char *path, tmac_kcfg **kcfg, tmac_error *error) {
    size_t size;
    char *text = tmac_os_read_file(path, MAX_BYTES + 1, &size);
    if (!text)
        return FAIL("Correct TMAC_KCFG_FILE, or unset it", "cannot read the kcfg %s: %s", path, tmac_os_last_error());
    if (size <= MAX_BYTES && strlen(text) == size) return from_text(text, path, kcfg, error);
    free(text);
    return FAIL("Point TMAC_KCFG_FILE at a kcfg.ini saved as UTF-8", "the kcfg %s is not UTF-8 text of at most 1 MiB",
                path);
}

tmac_status tmac_kcfg_parse(const char *text, tmac_kcfg **kcfg, tmac_error *error) {
    char *copy = malloc(strlen(text) + 1);
    return from_text(copy ? strcpy(copy, text) : NULL, "in the options", kcfg, error);
}

void tmac_kcfg_free(tmac_kcfg *kcfg) {
    if (kcfg) free(kcfg->text);
    free(kcfg);
}

const char *tmac_kcfg_get(const tmac_kcfg *kcfg, const char *section, const char *key) {
    for (int i = 0; kcfg && i < kcfg->count; i++)
        if (!strcmp(kcfg->entries[i].key, key) && !strcmp(kcfg->entries[i].section, section))
            return kcfg->entries[i].value;
    return NULL;
}

int32_t tmac_kcfg_table_bits(const tmac_kcfg *kcfg) {
    const char *bits = tmac_kcfg_get(kcfg, "tmac", "table_bits");
    return bits ? atoi(bits) : 8;
}

static bool has_section(const tmac_kcfg *kcfg, const char *prefix) {
    for (int i = 0; kcfg && i < kcfg->count; i++)
        if (tmac_starts_with(kcfg->entries[i].section, prefix)) return true;
    return false;
}

bool tmac_kcfg_has_schedules(const tmac_kcfg *kcfg) { return has_section(kcfg, CORE_PREFIX); }
bool tmac_kcfg_has_tilings(const tmac_kcfg *kcfg) { return has_section(kcfg, TILING_PREFIX); }

/* A leading zero is refused: T-MAC's runtime reads it as octal and its converter as decimal. */
static tmac_status get_count(const tmac_kcfg *kcfg, const char *section, const char *key, int32_t *count,
                             tmac_error *error) {
    const char *text = tmac_kcfg_get(kcfg, section, key);
    if (!text || *text < '1' || strlen(text) > 9 || text[strspn(text, "0123456789")])
        return FAIL("Correct it, or use the kcfg that the model was packed with",
                    "%s in [%s] of the kcfg %s must be a "
                    "positive whole number",
                    key, section, kcfg->origin);
    *count = atoi(text);
    return TMAC_OK;
}

tmac_status tmac_kcfg_tiling(const tmac_kcfg *kcfg, tmac_tensor *t, tmac_error *error) {
    static const int thread_tags[] = {1, 4, 8, 16};
    char section[96];
    bool found = false;
    for (int i = 0; i < 4 && !found; i++) {
        snprintf(section, sizeof section, TILING_PREFIX "t%d_int8_m%lld_k%d_n1_b%d", thread_tags[i],
                 (long long) t->rows * t->bits, t->cols, t->bits);
        found = tmac_kcfg_get(kcfg, section, "bm") != NULL;
    }
    if (!found)
        return FAIL("Use this model's own kcfg",
                    "the kcfg %s is for another model: it has no section for %d x %d at %d "
                    "bits",
                    kcfg->origin, t->rows, t->cols, t->bits);
    int32_t floats;
    TMAC_TRY(get_count(kcfg, section, "bm", &t->bm, error));
    TMAC_TRY(get_count(kcfg, section, "kfactor", &t->kfactor, error));
    TMAC_TRY(get_count(kcfg, section, "group_size", &t->group_size, error));
    TMAC_TRY(get_count(kcfg, section, "scales_size", &floats, error));
    if (floats == 1) t->group_size = 0;
    t->zeros = 0;
    tmac_error unfit;
    if (tmac_tensor_complete(t, &unfit))
        return FAIL(unfit.fix, "in [%s] of the kcfg %s, %s", section, kcfg->origin, unfit.cause);
    t->zeros = t->group_size && (size_t) floats == 2 * tmac_int_n_floats(t);
    if ((size_t) floats != tmac_int_n_floats(t))
        return FAIL("Use the kcfg that the model was packed with",
                    "scales_size in [%s] of the kcfg %s does not fit its "
                    "group_size",
                    section, kcfg->origin);
    return TMAC_OK;
}
