#include "cores.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "status.h"
#include "text.h"

enum { IMPLEMENTER, PART, VARIANT, VENDOR, FAMILY, MODEL, FIELDS };
static const char *const keys[FIELDS] = {"CPU implementer", "CPU part",   "CPU variant",
                                         "vendor_id",       "cpu family", "model"};

typedef struct {
    bool is_listed;
    const char *fields[FIELDS];
} description;

static bool read_hex(const char *text, unsigned long *value) {
    if (!text) return false;
    if (!strncmp(text, "0x", 2)) text += 2;
    *value = strtoul(text, NULL, 16);
    return *text && strlen(text) <= 8 && !text[strspn(text, "0123456789abcdefABCDEF")];
}

static void identify(const char *const f[FIELDS], char *id, size_t size) {
    unsigned long implementer, part, variant;
    if (read_hex(f[IMPLEMENTER], &implementer) && read_hex(f[PART], &part) && read_hex(f[VARIANT], &variant))
        snprintf(id, size, "%02lx-%03lx-%lx", implementer, part, variant);
    else if (f[VENDOR] && f[FAMILY] && f[MODEL]) snprintf(id, size, "%s-%s-%s", f[VENDOR], f[FAMILY], f[MODEL]);
    else snprintf(id, size, "unknown");
}

static int type_of(tmac_cores *cores, const char *id) {
    for (int type = 0; type < cores->type_count; type++)
        if (!strcmp(cores->ids[type], id)) return type;
    if (cores->type_count == TMAC_MAX_CORE_TYPES) return 0;
    strcpy(cores->ids[cores->type_count], id);
    return cores->type_count++;
}

/* Returns the description that came last. The one past the last CPU takes the lines that belong to none. */
static const description *read_descriptions(char *cpuinfo, description cpus[TMAC_MAX_CPUS + 1]) {
    description *current = &cpus[TMAC_MAX_CPUS];
    for (char *line; (line = tmac_next_line(&cpuinfo));) {
        char *value = line + strcspn(line, ":");
        if (*value) *value++ = 0;
        const char *key = tmac_trim(line);
        if (!strcmp(key, "processor") && *(value = tmac_trim(value)) && !value[strspn(value, "0123456789")]) {
            unsigned long cpu = strtoul(value, NULL, 10);
            current = &cpus[cpu < TMAC_MAX_CPUS ? cpu : TMAC_MAX_CPUS];
            current->is_listed = true;
        }
        for (int field = 0; field < FIELDS; field++)
            if (!current->fields[field] && !strcmp(key, keys[field])) current->fields[field] = tmac_trim(value);
    }
    return current;
}

tmac_status tmac_cores_parse(char *cpuinfo, tmac_cores *cores, tmac_error *error) {
    *cores = (tmac_cores){.type_count = 1, .ids = {"unknown"}};
    description *cpus = calloc(TMAC_MAX_CPUS + 1, sizeof *cpus);
    if (!cpus) return tmac_out_of_memory(error);
    const description *last = read_descriptions(cpuinfo, cpus);
    for (int cpu = 0; cpu < TMAC_MAX_CPUS; cpu++) {
        if (!(cores->is_listed[cpu] = cpus[cpu].is_listed)) continue;
        /* Old kernels list the cores first, and then one description for all of them. */
        for (int field = 0; field < FIELDS; field++)
            if (!cpus[cpu].fields[field]) cpus[cpu].fields[field] = last->fields[field];
        char id[sizeof cores->ids[0]];
        identify(cpus[cpu].fields, id, sizeof id);
        cores->type_of_cpu[cpu] = type_of(cores, id);
    }
    free(cpus);
    return TMAC_OK;
}
