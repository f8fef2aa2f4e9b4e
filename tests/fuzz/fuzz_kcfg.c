/* fuzz_kcfg SEED SCRATCH ROUNDS: damaged kcfgs, and then the repacking of whatever layout they still give. */
#include "mutate.h"
#include "plan.h"

int main(int argc, char **argv) {
    static unsigned char seed[4096];
    size_t size = read_seed(argv[1], seed, sizeof seed);
    int refused = 0, repacked = 0;
    for (int round = atoi(argv[3]); round; round--) {
        write_mutant(argv[2], seed, size, "01234568[]=:#\r\n ", 16);
        tmac_tensor tensor = {.rows = 48, .cols = 192, .bits = 2, .inputs = below(4) ? 0 : 100};
        tmac_plan plan = {.format = tmac_linked_kernels.sets[below(3)]->formats};
        tmac_kcfg *kcfg = NULL;
        bool is_usable = !tmac_kcfg_load(argv[2], &kcfg, NULL) && !tmac_kcfg_tiling(kcfg, &tensor, NULL) &&
                         tmac_group_cols(&tensor) % plan.format->of.group_cols == 0;
        tmac_kcfg_free(kcfg);
        refused += !is_usable;
        if (!is_usable) continue;
        if (!below(4)) tensor = (tmac_tensor){TMAC_SOURCE_Q2_0, 1 + below(70), 64 * (1 + below(10))};
        if (tmac_tensor_complete(&tensor, NULL)) abort();
        plan = tmac_plan_resized(&plan, &tensor);
        uint8_t *data = calloc(1, tmac_tensor_bytes(&tensor)), *weights = malloc(tmac_plan_weight_bytes(&plan));
        data[below(tmac_tensor_bytes(&tensor))] = 0xff;
        repacked += !tmac_repack(&plan, data, weights, NULL);
        free(data);
        free(weights);
    }
    printf("%d %d\n", refused, repacked);
}
