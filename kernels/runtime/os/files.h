/* What the cache of repacked weights asks of the operating system. After a failure, tmac_os_last_error says why. */
#pragma once

#include "tmac.h"

#define TMAC_PATH_BYTES 4096

typedef struct {
    int descriptor;
    size_t bytes;
    const uint8_t *mapped; /* read-only, or NULL */
    bool is_open;
} tmac_file;

/* Maps a plain file of exactly this size. */
bool tmac_os_open_file(const char *path, size_t bytes, tmac_file *file);
/* Reads the mapping in at once, which is quicker than page by page. */
void tmac_os_read_ahead(const tmac_file *file);
void tmac_os_close_file(tmac_file *file);

/* Starts the file under another name, which only one process can hold, and which the next takes over if that one dies.
 * Only its owner can read it, whoever may read the model. It fails unless the disk would keep room to spare. */
bool tmac_os_begin_file(const char *path, size_t bytes, tmac_file *file);
/* Maps it, and gives it its name once it is on the disk. */
bool tmac_os_commit_file(const char *path, tmac_file *file);
void tmac_os_abandon_file(const char *path, tmac_file *file);

bool tmac_os_write_at(const tmac_file *file, size_t offset, const void *data, size_t bytes);
bool tmac_os_read_at(const tmac_file *file, size_t offset, void *data, size_t bytes);
void tmac_os_make_folder(const char *path);

/* A part of a file that the process has mapped, shared and read-only. */
typedef struct {
    uintptr_t start, end;
    uint64_t offset;
    uint64_t identity[6]; /* changes whenever the file does; all 0 if that cannot be promised */
    char path[TMAC_PATH_BYTES];
} tmac_mapping;

/* False if the address is in no such mapping, or the system does not tell. `mapping` holds zeros or the last answer,
 * which is tried first. */
bool tmac_os_find_mapping(const void *address, tmac_mapping *mapping);
/* Fills in its identity, which finding it leaves alone. It waits for any writes to the file to reach the disk. */
void tmac_os_identify(tmac_mapping *mapping);

/* Frees the whole pages of a range. Those of a mapped file come back when they are read, and others come back as 0. */
void tmac_os_drop_pages(const void *start, size_t bytes);
bool tmac_os_lock_pages(const void *start, size_t bytes);

/* On Android, which would have to swap other memory; and where tmac_allocate's pages are as small as a mapped file's,
 * so that a file costs no speed. */
bool tmac_os_prefers_mapped_weights(void);
