/* save_model IN OUT, for a libllama that comes without its headers. */
typedef struct {
    long room[64];
} model_params; /* more than any release's, and only handed on */

void llama_backend_init(void);
model_params llama_model_default_params(void);
void *llama_model_load_from_file(const char *path, model_params params);
void llama_model_save_to_file(void *model, const char *path);

int main(int argc, char **argv) {
    llama_backend_init();
    void *model = llama_model_load_from_file(argv[1], llama_model_default_params());
    if (!model) return 1;
    llama_model_save_to_file(model, argv[2]);
    return 0;
}
