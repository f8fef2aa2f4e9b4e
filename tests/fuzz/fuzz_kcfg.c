/* fuzz_kcfg SEED SCRATCH ROUNDS: damaged kcfgs, and then the repacking of whatever layout they still give. */
#include "mutate.h"
#include "plan.h"

int main(int argc, char **argv) {
    static unsigned char seed[4096];
    const tmac_kernel_set sets[] = {{.lanes = 4, .quads = 2}, {.lanes = 16, .quads = 1}, {.lanes = 16, .quads = 2}};
    size_t size = read_seed(argv[1], seed, sizeof seed);
    int refused = 0, repacked = 0;
    for (int round = atoi(argv[3]); round; round--) {
        write_mutant(argv[2], seed, size, "01234568[]=:#\r\n ", 16);
        tmac_error error;
        tmac_layout layout = {.rows = 48, .cols = 192, .bits = 2, .inputs = below(4) ? 0 : 100};
        tmac_kcfg *kcfg = tmac_kcfg_load(argv[2], &error);
        bool is_usable = kcfg && tmac_kcfg_layout(kcfg, &layout, &error) && tmac_layout_group_cols(&layout) % 32 == 0;
        tmac_kcfg_free(kcfg);
        refused += !is_usable;
        if (!is_usable) continue;
        tmac_plan plan;
        tmac_plan_shape(&plan, &layout, &sets[below(3)]);
        uint8_t *int_n = calloc(1, tmac_layout_bytes(&layout)), *packed = malloc(tmac_packed_bytes(&plan));
        int_n[below(tmac_layout_bytes(&layout))] = 0xff;
        repacked += tmac_repack(&plan, int_n, packed, &error);
        free(int_n), free(packed);
    }
    printf("%d %d\n", refused, repacked);
}
