#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "os.h"

void *tmac_allocate(size_t bytes) {
    void *memory = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    /* Decoding streams the weights, and small pages stop the hardware prefetcher every 4 KB. Only a hint. */
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
}

void tmac_release(void *memory, size_t bytes) {
    if (memory) munmap(memory, bytes + 1);
}

/* The files of /proc do not tell their size, and pages that are never written cost nothing. */
char *tmac_os_read_file(const char *path, size_t max_bytes, size_t *size) {
    FILE *file = fopen(path, "rb");
    char *text = file ? malloc(max_bytes + 1) : NULL;
    if (text) {
        *size = fread(text, 1, max_bytes, file);
        text[*size] = 0;
    }
    int fault = errno;
    if (text && ferror(file)) {
        free(text);
        text = NULL;
    }
    if (file) fclose(file);
    errno = fault;
    return text;
}

const char *tmac_os_last_error(void) { return errno == EBUSY ? "another process is writing it" : strerror(errno); }

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void tmac_os_lock(void) { pthread_mutex_lock(&mutex); }
void tmac_os_unlock(void) { pthread_mutex_unlock(&mutex); }

typedef struct {
    size_t capacity;
    _Alignas(TMAC_ALIGNMENT) uint8_t bytes[];
} thread_memory;

static pthread_key_t key;
static bool has_key;

static void make_key(void) { has_key = !pthread_key_create(&key, free); }

void *tmac_os_thread_memory(size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    if (!has_key) return NULL;
    thread_memory *own = pthread_getspecific(key);
    if (own && own->capacity >= bytes) return own->bytes;
    free(own);
    if (posix_memalign((void **) &own, TMAC_ALIGNMENT, sizeof *own + bytes + TMAC_ALIGNMENT)) own = NULL;
    pthread_setspecific(key, own);
    if (!own) return NULL;
    own->capacity = bytes;
    return memset(own->bytes, 0, TMAC_ALIGNMENT);
}
