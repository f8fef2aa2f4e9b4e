// fuzz_gguf SEED SCRATCH ROUNDS: damaged headers, through ggml's reader with the overlay.
#include "mutate.h"
#include "tmac_hooks.h"

int main(int, char **argv) {
    static unsigned char seed[4096];
    size_t size = read_seed(argv[1], seed, sizeof seed);
    ggml_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
    int refused = 0, opened = 0;
    for (int round = atoi(argv[3]); round; round--) {
        write_mutant(argv[2], seed, size, "\0\1\2\4\x20\x40\x80\xff", 8);
        gguf_context *file = gguf_init_from_file(argv[2], {true, nullptr});
        for (int64_t i = 0; file && i < gguf_get_n_tensors(file); i++) {
            ggml_type type = gguf_get_tensor_type(file, i);
            if (tmac_is_int_n(type) && gguf_get_tensor_size(file, i) != tmac_tensor_bytes(tmac_type_layout(type)))
                abort();
        }
        (file ? opened : refused)++;
        gguf_free(file);
    }
    printf("%d %d\n", refused, opened);
}
