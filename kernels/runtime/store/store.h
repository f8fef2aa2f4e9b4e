/* Holds a model's repacked tensors: in anonymous memory, or in a file that is mapped read-only and kept for the next
 * run.
 *
 * All tensors are announced, and then each is filled. A store belongs to one thread until it is full. */
#pragma once

#include "tmac.h"

typedef struct tmac_store tmac_store;

/* NULL when memory has run out. */
tmac_store *tmac_store_new(size_t bytes);
void tmac_store_free(tmac_store *store);

/* Its range of addresses. A tensor is known by its offset in that, though its weights may come to lie elsewhere. */
void *tmac_store_range(const tmac_store *store);
tmac_store *tmac_store_of_range(const void *range);

/* The matrices of a stack of experts lie this far apart. */
size_t tmac_stored_matrix_bytes(const tmac_plan *plan);

tmac_status tmac_store_announce(tmac_store *store, size_t offset, const tmac_plan *plan, int64_t matrices,
                                tmac_error *error);

/* Before the first tensor is filled. `setting` is as tmac_ggml_options' `weight_cache`. `model_path` may be NULL, and
 * is then that of the mapped file which the first tensor comes from. Both must outlive the filling. */
void tmac_store_use_cache(tmac_store *store, const char *setting, const char *model_path);

/* From the tensor's bytes in its file. If a scale is not finite, that is an error, and its products will be NaN. */
tmac_status tmac_store_fill(tmac_store *store, size_t offset, const void *data, tmac_error *error);

bool tmac_store_is_full(const tmac_store *store);

/* Where offset 0 lies. NULL while the weights are on their way to or from a file, which ends when the store is full. */
const uint8_t *tmac_store_weights(const tmac_store *store);

/* The plan of the tensor with this index, or NULL past the last. */
const tmac_plan *tmac_store_plan(const tmac_store *store, size_t index);

/* Keeps the weights in RAM, as mlock does. */
tmac_status tmac_store_lock(tmac_store *store, tmac_error *error);

/* What became of the cache, in a line for the user. Empty if there was to be none. */
const char *tmac_store_note(const tmac_store *store);
/* Whether the note says that a cache which was asked for has failed. */
bool tmac_store_note_is_warning(const tmac_store *store);
