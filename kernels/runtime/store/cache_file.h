/* The file of repacked weights: a header, a record for each tensor, and the store's bytes. docs/formats.md has more. */
#pragma once

#include "counting.h"
#include "os/files.h"

typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t structure; /* the hash of each tensor's place, description and layout */
} tmac_cache_header;

typedef struct {
    uint64_t source;  /* the hash of its bytes in the model */
    uint64_t weights; /* that of its bytes here, seeded with the first */
    uint64_t stamp;   /* that of both and of the model's identity on this disk: while it holds, the model is not read */
} tmac_cache_record;

tmac_cache_header tmac_cache_header_for(uint64_t structure);

static inline size_t tmac_cache_record_offset(size_t index) {
    return sizeof(tmac_cache_header) + index * sizeof(tmac_cache_record);
}

static inline size_t tmac_cache_weights_offset(size_t tensors) {
    return tmac_aligned(tmac_cache_record_offset(tensors));
}

/* What the plan makes of fixed random weights, so that any change to a layout changes it. 0 when memory has run out. */
uint64_t tmac_layout_fingerprint(const tmac_plan *plan);

/* `folder` is NULL for beside the model. `content` names the file where the model's path is unknown. False if there is
 * no such place, or its name is too long. */
bool tmac_cache_path(const char *folder, const char *model_path, uint64_t content, char path[TMAC_PATH_BYTES]);

/* 0 if the mapping has no identity. */
uint64_t tmac_cache_stamp(const tmac_cache_record *record, const tmac_mapping *model, const void *data);
