#define _GNU_SOURCE
#include "kcfg.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BYTES (1 << 20)
#define MAX_ENTRIES 16384
#define VERSION "1"

typedef struct {
    const char *section, *key, *value;
} entry;

struct tmac_kcfg {
    char *path;
    int count;
    entry entries[MAX_ENTRIES];
    char text[MAX_BYTES + 2];
};

static char *trim(char *text) {
    while (isspace((unsigned char) *text)) text++;
    char *end = text + strlen(text);
    while (end > text && isspace((unsigned char) end[-1])) *--end = 0;
    return text;
}

static bool parse(tmac_kcfg *kcfg, tmac_error *error) {
    char *next = kcfg->text + (strncmp(kcfg->text, "\xef\xbb\xbf", 3) ? 0 : 3);
    const char *section = NULL;
    for (int number = 1; *next; number++) {
        char *line = next, *end = line + strcspn(line, "\r\n");
        next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != 0);
        *end = 0;
        line[strcspn(line, "#;")] = 0;
        line = trim(line);
        size_t length = strlen(line), key_length = strcspn(line, "=:");
        if (!length) continue;
        if (line[0] == '[' && line[length - 1] == ']') {
            line[length - 1] = 0;
            section = trim(line + 1);
            continue;
        }
        if (!section || key_length == length || kcfg->count == MAX_ENTRIES)
            return tmac_fail(error, "line %d of the kcfg %s is neither a [section] nor a key = value in one. Correct "
                                    "it, or use the kcfg that `tmac pack` wrote", number, kcfg->path);
        line[key_length] = 0;
        for (char *letter = line; *letter; letter++) *letter = tolower((unsigned char) *letter);
        entry found = {section, trim(line), trim(line + key_length + 1)};
        const char *earlier = tmac_kcfg_get(kcfg, section, found.key);
        if (earlier && strcmp(earlier, found.value))
            return tmac_fail(error, "line %d of the kcfg %s gives %s a second, different value. Delete one of the two",
                             number, kcfg->path, found.key);
        kcfg->entries[kcfg->count++] = found;
    }
    const char *version = tmac_kcfg_get(kcfg, "tmac", "version");
    if (version && strcmp(version, VERSION))
        return tmac_fail(error, "the kcfg %s has version %s, and this build reads version " VERSION ". Upgrade tmac "
                                "and run `tmac build` again", kcfg->path, version);
    return true;
}

static bool read_text(tmac_kcfg *kcfg, tmac_error *error) {
    FILE *file = fopen(kcfg->path, "rb");
    size_t size = file ? fread(kcfg->text, 1, MAX_BYTES + 1, file) : 0;
    int fault = !file || ferror(file) ? errno : 0;
    if (file) fclose(file);
    if (fault)
        return tmac_fail(error, "cannot read the kcfg %s: %s. Correct TMAC_KCFG_FILE, or unset it", kcfg->path,
                         strerror(fault));
    if (size > MAX_BYTES || strlen(kcfg->text) != size)
        return tmac_fail(error, "the kcfg %s is not UTF-8 text of at most 1 MiB. Point TMAC_KCFG_FILE at a kcfg.ini "
                                "saved as UTF-8", kcfg->path);
    return true;
}

tmac_kcfg *tmac_kcfg_load(const char *path, tmac_error *error) {
    tmac_kcfg *kcfg = calloc(1, sizeof *kcfg);
    if (!kcfg || !(kcfg->path = strdup(path)))
        tmac_fail(error, "out of memory while reading the kcfg. Free some memory");
    else if (read_text(kcfg, error) && parse(kcfg, error))
        return kcfg;
    tmac_kcfg_free(kcfg);
    return NULL;
}

void tmac_kcfg_free(tmac_kcfg *kcfg) {
    if (kcfg) free(kcfg->path);
    free(kcfg);
}

const char *tmac_kcfg_get(const tmac_kcfg *kcfg, const char *section, const char *key) {
    for (int i = 0; kcfg && i < kcfg->count; i++)
        if (!strcmp(kcfg->entries[i].key, key) && !strcmp(kcfg->entries[i].section, section))
            return kcfg->entries[i].value;
    return NULL;
}

bool tmac_kcfg_is_tuned(const tmac_kcfg *kcfg) {
    for (int i = 0; kcfg && i < kcfg->count; i++)
        if (!strncmp(kcfg->entries[i].section, "tmac.core.", 10)) return true;
    return false;
}

/* A leading zero is refused: T-MAC's runtime reads it as octal and its converter as decimal. */
static bool get_count(const tmac_kcfg *kcfg, const char *section, const char *key, int32_t *count, tmac_error *error) {
    const char *text = tmac_kcfg_get(kcfg, section, key);
    if (!text || *text < '1' || strlen(text) > 9 || text[strspn(text, "0123456789")])
        return tmac_fail(error, "%s in [%s] of the kcfg %s must be a positive whole number. Correct it, or use the "
                                "kcfg that the model was packed with", key, section, kcfg->path);
    *count = atoi(text);
    return true;
}

bool tmac_kcfg_layout(const tmac_kcfg *kcfg, tmac_layout *l, tmac_error *error) {
    static const int thread_tags[] = {1, 4, 8, 16};
    char section[96];
    bool found = false;
    for (int i = 0; i < 4 && !found; i++) {
        snprintf(section, sizeof section, "qgemm_lut_t%d_int8_m%lld_k%d_n1_b%d", thread_tags[i],
                 (long long) l->rows * l->bits, l->cols, l->bits);
        found = tmac_kcfg_get(kcfg, section, "bm") != NULL;
    }
    if (!found)
        return tmac_fail(error, "the kcfg %s is for another model: it has no section for %d x %d at %d bits. "
                                "Use this model's own kcfg", kcfg->path, l->rows, l->cols, l->bits);
    int32_t floats;
    if (!get_count(kcfg, section, "bm", &l->bm, error) || !get_count(kcfg, section, "kfactor", &l->kfactor, error) ||
        !get_count(kcfg, section, "group_size", &l->group_size, error) ||
        !get_count(kcfg, section, "scales_size", &floats, error))
        return false;
    if (floats == 1) l->group_size = 0;
    l->zeros = 0;
    if (!tmac_layout_check(l, error)) return false;
    l->zeros = (size_t) floats == 2 * tmac_layout_floats(l);
    if ((size_t) floats != tmac_layout_floats(l))
        return tmac_fail(error, "scales_size in [%s] of the kcfg %s does not fit its group_size. Use the kcfg that "
                                "the model was packed with", section, kcfg->path);
    return true;
}
