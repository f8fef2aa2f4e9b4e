#include "cache_file.h"

#include <stdio.h>

#include "hash.h"
#include "verify.h"

#define VERSION 2
#define SUFFIX ".repacked"

tmac_cache_header tmac_cache_header_for(uint64_t structure) {
    return (tmac_cache_header){"TMACRPK", VERSION, structure};
}

uint64_t tmac_layout_fingerprint(const tmac_plan *plan) {
    const tmac_plan sample = tmac_sample_plan(plan, TMAC_MAX_TILE_ROWS, 2 * TMAC_SUPER_BLOCK_COLS);
    const size_t weight_bytes = tmac_plan_weight_bytes(&sample),
                 bytes = weight_bytes + tmac_tensor_bytes(&sample.tensor);
    uint8_t *weights = tmac_allocate(bytes);
    if (!weights) return 0;
    tmac_random_tensor(&sample.tensor, weights + weight_bytes, 1);
    tmac_repack(&sample, weights + weight_bytes, weights, NULL);
    const uint64_t fingerprint = tmac_hash(plan->tile_bytes, weights, weight_bytes);
    tmac_release(weights, bytes);
    return fingerprint;
}

/* In a folder, models of one name are kept apart by their paths. */
bool tmac_cache_path(const char *folder, const char *model_path, uint64_t content, char path[TMAC_PATH_BYTES]) {
    if (!folder) return model_path && snprintf(path, TMAC_PATH_BYTES, "%s" SUFFIX, model_path) < TMAC_PATH_BYTES;
    const char *name = !model_path ? "model" : strrchr(model_path, '/') ? strrchr(model_path, '/') + 1 : model_path;
    const unsigned long long key = model_path ? tmac_hash(0, model_path, strlen(model_path)) : content;
    return snprintf(path, TMAC_PATH_BYTES, "%s/%.200s-%016llx" SUFFIX, folder, name, key) < TMAC_PATH_BYTES;
}

uint64_t tmac_cache_stamp(const tmac_cache_record *record, const tmac_mapping *model, const void *data) {
    if (!model->end || !model->identity[1]) return 0;
    const uint64_t own[] = {record->source, record->weights, model->offset + ((uintptr_t) data - model->start)};
    return tmac_hash(tmac_hash(0, own, sizeof own), model->identity, sizeof model->identity);
}
