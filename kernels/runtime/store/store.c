#include "store.h"

#include <stdio.h>
#include <stdlib.h>

#include "cache_file.h"
#include "counting.h"
#include "hash.h"
#include "os/os.h"
#include "plan.h"
#include "status.h"
#include "text.h"

#define PART_BYTES (2 << 20)          /* of the model, after which its pages are dropped */
#define WORTH_A_FILE_BYTES (64 << 20) /* unless one is asked for */
#define NOT_A_NUMBER 0xff             /* in every byte of a float16 or a float32 */

typedef struct {
    size_t offset;
    const tmac_plan *plan;
    int64_t matrices;
    enum { ABSENT, IN_MEMORY, IN_OLD_FILE, IN_NEW_FILE } place;
    tmac_cache_record record;
} entry;

struct tmac_store {
    uint8_t *memory; /* the store's own address lies just before it */
    size_t bytes, count, filled;
    entry *entries;
    const uint8_t *weights;
    tmac_mapping model;
    uintptr_t identified; /* the start of the mapping whose identity `model` has */

    const char *setting, *model_path;
    bool is_caching, is_asked_for, is_note_a_warning;
    tmac_cache_header header;
    tmac_file old_file, new_file;
    char path[TMAC_PATH_BYTES], note[TMAC_PATH_BYTES + 400];
};

tmac_store *tmac_store_new(size_t bytes) {
    tmac_store *store = calloc(1, sizeof *store), **start = store ? tmac_allocate(TMAC_ALIGNMENT + bytes) : NULL;
    if (!start) {
        free(store);
        return NULL;
    }
    store->weights = store->memory = (uint8_t *) start + TMAC_ALIGNMENT;
    store->bytes = bytes;
    *start = store;
    return store;
}

void tmac_store_free(tmac_store *store) {
    tmac_os_abandon_file(store->path, &store->new_file);
    tmac_os_close_file(&store->old_file);
    tmac_release(store->memory - TMAC_ALIGNMENT, TMAC_ALIGNMENT + store->bytes);
    free(store->entries);
    free(store);
}

void *tmac_store_range(const tmac_store *store) { return store->memory; }

tmac_store *tmac_store_of_range(const void *range) {
    return *(tmac_store *const *) ((const char *) range - TMAC_ALIGNMENT);
}

const uint8_t *tmac_store_weights(const tmac_store *store) { return store->is_caching ? NULL : store->weights; }
bool tmac_store_is_full(const tmac_store *store) { return store->filled == store->count; }

const tmac_plan *tmac_store_plan(const tmac_store *store, size_t index) {
    return index < store->count ? store->entries[index].plan : NULL;
}

const char *tmac_store_note(const tmac_store *store) { return store->note; }
bool tmac_store_note_is_warning(const tmac_store *store) { return store->is_note_a_warning; }

size_t tmac_stored_matrix_bytes(const tmac_plan *plan) { return tmac_aligned(tmac_plan_weight_bytes(plan)); }

static size_t bytes_of(const entry *e) { return e->matrices * tmac_stored_matrix_bytes(e->plan); }
static size_t source_bytes_of(const entry *e) { return e->matrices * tmac_tensor_bytes(&e->plan->tensor); }

static size_t in_file(const tmac_store *store, size_t offset) {
    return tmac_cache_weights_offset(store->count) + offset;
}

/* Ends all use of files. */
static void move_to_memory(tmac_store *store) {
    for (entry *e = store->entries; e < store->entries + store->count; e++) {
        uint8_t *own = store->memory + e->offset;
        const tmac_file *from = e->place == IN_OLD_FILE ? &store->old_file : &store->new_file;
        if (e->place == ABSENT || e->place == IN_MEMORY) continue;
        size_t start = from->bytes - store->bytes;
        if (!tmac_os_read_at(from, start + e->offset, own, bytes_of(e))) memset(own, NOT_A_NUMBER, bytes_of(e));
        e->place = IN_MEMORY;
    }
    tmac_os_abandon_file(store->path, &store->new_file);
    tmac_os_close_file(&store->old_file);
    store->weights = store->memory;
    store->is_caching = false;
}

tmac_status tmac_store_announce(tmac_store *store, size_t offset, const tmac_plan *plan, int64_t matrices,
                                tmac_error *error) {
    if (store->filled) move_to_memory(store); /* a file has room only for the tensors that it began with */
    entry *entries = realloc(store->entries, (store->count + 1) * sizeof *entries);
    if (!entries) return tmac_out_of_memory(error);
    store->entries = entries;
    entries[store->count++] = (entry){offset, plan, matrices};
    return TMAC_OK;
}

/* ---- Reading the model ---- */

/* Its pages would otherwise stay resident beside their repacked copy. An output layer can be a fifth of a model, so
 * they go as they are read. Reading maps their neighbours too. */
static void drop_source(const tmac_store *store, const uint8_t *start, const uint8_t *end) {
    if (!store->model.end) return;
    const tmac_mapping *model = &store->model;
    const uintptr_t first =
        (uintptr_t) start - model->start > PART_BYTES ? (uintptr_t) start - PART_BYTES : model->start;
    const uintptr_t last = model->end - (uintptr_t) end > PART_BYTES ? (uintptr_t) end + PART_BYTES : model->end;
    tmac_os_drop_pages((const void *) first, last - first);
}

static void find_model(tmac_store *store, const uint8_t *data, size_t bytes) {
    if (!tmac_os_find_mapping(data, &store->model) || (uintptr_t) data + bytes > store->model.end) store->model.end = 0;
}

/* Once for each file of the model, and before any of its bytes are read. */
static void identify_model(tmac_store *store) {
    if (!store->model.end || store->model.start == store->identified) return;
    tmac_os_identify(&store->model);
    store->identified = store->model.start;
}

static uint64_t hash_source(const tmac_store *store, const entry *e, const uint8_t *data) {
    uint64_t hash = 0;
    for (size_t at = 0, bytes = source_bytes_of(e); at < bytes; at += PART_BYTES) {
        const size_t part = least(bytes - at, PART_BYTES);
        hash = tmac_hash(hash, data + at, part);
        drop_source(store, data + at, data + at + part);
    }
    return hash;
}

static tmac_status repack(tmac_store *store, const entry *e, const uint8_t *data, tmac_error *error) {
    const int32_t rows = e->plan->tensor.rows;
    tmac_status status = TMAC_OK;
    const size_t matrix_bytes = tmac_tensor_bytes(&e->plan->tensor);
    const int32_t part_rows = (PART_BYTES * (size_t) rows / matrix_bytes / TMAC_REPACK_ROWS + 1) * TMAC_REPACK_ROWS;
    for (int64_t matrix = 0; matrix < e->matrices; matrix++, data += matrix_bytes) {
        uint8_t *weights = store->memory + e->offset + matrix * tmac_stored_matrix_bytes(e->plan);
        for (int32_t row = 0; row < rows; row += part_rows) {
            const tmac_status own = tmac_repack_rows(e->plan, data, weights, row, part_rows, status ? NULL : error);
            if (!status) status = own;
            drop_source(store, data, data + matrix_bytes);
        }
    }
    return status;
}

/* ---- The cache ---- */

void tmac_store_use_cache(tmac_store *store, const char *setting, const char *model_path) {
    store->setting = setting;
    store->model_path = model_path;
}

static void stop_caching(tmac_store *store, const char *what, const char *why) {
    snprintf(store->note, sizeof store->note, "the repacked weights stay in memory, as %s%s: %s%s", what, store->path,
             why, ". Set TMAC_WEIGHT_CACHE, or an app's weight_cache, to another folder or to `off`.");
    store->is_note_a_warning = store->is_asked_for;
    move_to_memory(store);
}

static void fail_to_write(tmac_store *store) {
    stop_caching(store, "they cannot be written to ", tmac_os_last_error());
}

static uint64_t structure_of(const tmac_store *store) {
    uint64_t hash = store->bytes;
    for (const entry *e = store->entries; e < store->entries + store->count; e++) {
        const entry *first = store->entries;
        while (first->plan != e->plan) first++;
        const uint64_t own[] = {e->offset, e->matrices, first == e ? tmac_layout_fingerprint(e->plan) : 0};
        hash = tmac_hash(tmac_hash(hash, own, sizeof own), &e->plan->tensor, sizeof e->plan->tensor);
    }
    return hash;
}

static void open_cache(tmac_store *store, const entry *first, const uint8_t *data) {
    const char *setting = store->setting, *model_path = store->model.end ? store->model.path : store->model_path;
    if (!setting) return;
    char copy[32];
    snprintf(copy, sizeof copy, "%s", setting);
    const char *word = tmac_lowered(tmac_trim(copy));
    if (tmac_is_among(word, "off no false none 0")) return;
    store->is_asked_for = *setting;
    if (!*setting && !(store->model.end && store->bytes >= WORTH_A_FILE_BYTES && tmac_os_prefers_mapped_weights()))
        return;
    const char *folder = *setting && !tmac_is_among(word, "beside on yes true 1") ? setting : NULL;
    store->header = tmac_cache_header_for(structure_of(store));
    const uint64_t content = model_path ? 0 : store->header.structure ^ hash_source(store, first, data);
    if (!tmac_cache_path(folder, model_path, content, store->path)) {
        *store->path = 0;
        stop_caching(store, "their file has no place", "the model's path is unknown or too long");
        return;
    }
    if (folder) tmac_os_make_folder(folder);
    store->is_caching = true;
    if (!tmac_os_open_file(store->path, in_file(store, store->bytes), &store->old_file)) return;
    if (memcmp(store->old_file.mapped, &store->header, sizeof store->header)) tmac_os_close_file(&store->old_file);
    else tmac_os_read_ahead(&store->old_file);
}

/* Fills in the entry's hash of its source, whatever the answer. */
static bool is_in_old_file(tmac_store *store, entry *e, const uint8_t *data) {
    tmac_cache_record old = {0};
    if (store->old_file.mapped)
        memcpy(&old, store->old_file.mapped + tmac_cache_record_offset(e - store->entries), sizeof old);
    const bool is_unchanged = old.stamp && old.stamp == tmac_cache_stamp(&old, &store->model, data);
    e->record = (tmac_cache_record){is_unchanged ? old.source : hash_source(store, e, data), old.weights};
    return store->old_file.mapped && e->record.source == old.source &&
           old.weights == tmac_hash(old.source, store->old_file.mapped + in_file(store, e->offset), bytes_of(e));
}

static bool write_entry(tmac_store *store, entry *e, const uint8_t *weights) {
    if (!store->new_file.is_open && !tmac_os_begin_file(store->path, in_file(store, store->bytes), &store->new_file))
        return false;
    if (!tmac_os_write_at(&store->new_file, in_file(store, e->offset), weights, bytes_of(e))) return false;
    e->place = IN_NEW_FILE;
    return true;
}

static bool write_records(const tmac_store *store, const tmac_file *file) {
    for (size_t i = 0; i < store->count; i++) {
        const tmac_cache_record *record = &store->entries[i].record;
        if (file->mapped && !memcmp(file->mapped + tmac_cache_record_offset(i), record, sizeof *record)) continue;
        if (!tmac_os_write_at(file, tmac_cache_record_offset(i), record, sizeof *record)) return false;
    }
    return true;
}

static bool replace_old_file(tmac_store *store) {
    for (entry *e = store->entries; e < store->entries + store->count; e++)
        if (e->place == IN_OLD_FILE && !write_entry(store, e, store->old_file.mapped + in_file(store, e->offset)))
            return false;
    if (!write_records(store, &store->new_file) ||
        !tmac_os_write_at(&store->new_file, 0, &store->header, sizeof store->header) ||
        !tmac_os_commit_file(store->path, &store->new_file))
        return false;
    tmac_os_close_file(&store->old_file);
    store->old_file = store->new_file;
    store->new_file = (tmac_file){0};
    for (entry *e = store->entries; e < store->entries + store->count; e++) e->place = IN_OLD_FILE;
    return true;
}

static void finish_cache(tmac_store *store) {
    const bool is_new = store->new_file.is_open;
    if (is_new && !replace_old_file(store)) return fail_to_write(store);
    /* Only stamps can differ here, as after the model was moved. A stamp that is lost or torn costs a reading, no more.
     */
    write_records(store, &store->old_file);
    tmac_os_drop_pages(store->memory, store->bytes);
    store->weights = store->old_file.mapped + in_file(store, 0);
    store->is_caching = false;
    snprintf(store->note, sizeof store->note, "the repacked weights %s %s",
             is_new ? "have been written to, and are mapped from," : "are mapped from", store->path);
}

/* ---- Filling ---- */

static tmac_status fill_entry(tmac_store *store, entry *e, const uint8_t *data, tmac_error *error) {
    uint8_t *own = store->memory + e->offset;
    e->place = store->is_caching && is_in_old_file(store, e, data) ? IN_OLD_FILE : IN_MEMORY;
    tmac_status status = e->place == IN_MEMORY ? repack(store, e, data, error) : TMAC_OK;
    if (status) {
        if (tmac_is_int_n_source(e->plan->tensor.source))
            memset(own, NOT_A_NUMBER, bytes_of(e)); /* its map may be bad too */
        move_to_memory(store);                      /* so that the next start meets the fault again */
        return status;
    }
    if (store->is_caching && e->place == IN_MEMORY) {
        e->record.weights = tmac_hash(e->record.source, own, bytes_of(e));
        if (write_entry(store, e, own)) tmac_os_drop_pages(own, bytes_of(e));
        else fail_to_write(store);
    }
    e->record.stamp = tmac_cache_stamp(&e->record, &store->model, data);
    return TMAC_OK;
}

tmac_status tmac_store_fill(tmac_store *store, size_t offset, const void *data, tmac_error *error) {
    entry *e = store->entries, *end = e + store->count;
    while (e < end && e->offset != offset) e++;
    if (e == end)
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Report it", "a tensor was loaded that was not announced");
    find_model(store, data, source_bytes_of(e));
    if (!store->filled) open_cache(store, e, data);
    if (store->is_caching) identify_model(store);
    if (e->place == ABSENT) store->filled++;
    else move_to_memory(store);
    tmac_status status = fill_entry(store, e, data, error);
    if (tmac_store_is_full(store) && store->is_caching) finish_cache(store);
    return status;
}

tmac_status tmac_store_lock(tmac_store *store, tmac_error *error) {
    if (tmac_os_lock_pages(store->weights, store->bytes)) return TMAC_OK;
    return tmac_fail(error, TMAC_ERROR_OUT_OF_MEMORY, "Raise the limit, as with `ulimit -l`",
                     "%zu MiB of repacked weights cannot be locked in memory: %s", store->bytes >> 20,
                     tmac_os_last_error());
}
