/* Seeded damage for the fuzzers: the same seed finds the same faults. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint32_t below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return (uint32_t) (state >> 33) % limit;
}

/* Writes the first `size` bytes of `seed` to `path` with a few changes within them, and perhaps cut short. */
static void write_mutant(const char *path, const unsigned char *seed, size_t size, const char *alphabet,
                         size_t letters) {
    unsigned char *copy = (unsigned char *) memcpy(malloc(size), seed, size);
    for (uint32_t changes = 1 + below(3); changes; changes--)
        copy[below(size)] = below(4) ? alphabet[below(letters)] : below(256);
    FILE *file = fopen(path, "wb");
    if (!file) abort();
    fwrite(copy, 1, below(16) ? size : below(size), file);
    fclose(file);
    free(copy);
}

static size_t read_seed(const char *path, unsigned char *seed, size_t capacity) {
    FILE *file = fopen(path, "rb");
    if (!file) abort();
    size_t size = fread(seed, 1, capacity, file);
    fclose(file);
    return size;
}
