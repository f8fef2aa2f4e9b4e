/* save_model IN OUT */
#include "llama.h"

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    llama_model_save_to_file(model, argv[2]);
    return 0;
}
