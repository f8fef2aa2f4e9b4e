/* Preloaded into a program of llama.cpp, it appends to $TAP_FILE after each batch: the batch's last token and the
 * logits that follow it, all as float32. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "llama.h"

int32_t llama_decode(struct llama_context *context, struct llama_batch batch) {
    int32_t status = ((__typeof__(llama_decode) *) dlsym(RTLD_NEXT, "llama_decode"))(context, batch);
    if (status || (batch.logits && !batch.logits[batch.n_tokens - 1])) return status;
    const char *path = getenv("TAP_FILE");
    FILE *file = path ? fopen(path, "ab") : NULL;
    if (!file) abort();
    fwrite(&(float){batch.token[batch.n_tokens - 1]}, sizeof(float), 1, file);
    size_t vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    fwrite(llama_get_logits_ith(context, -1), sizeof(float), vocabulary, file);
    return fclose(file);
}
