/* multiply SOURCE ROWS COLS BITS GROUP_SIZE ZEROS BM KFACTOR INPUTS  TOKENS THREADS INPUT OUTPUT SCHEDULE...
 *
 * The first nine are a tmac_tensor. INPUT holds its bytes and then x. OUTPUT gets one y for each schedule; "default"
 * is the plan's own. A microkernel or "off" may stand for a schedule.
 */
#include <string.h>

#include "command.h"

#define TENSOR_ARGUMENTS 9

int multiply_command(int argc, char **a) {
    require_usage(argc >= TENSOR_ARGUMENTS + 5, "multiply has too few arguments");
    tmac_tensor tensor = {atoi(a[0]), atoi(a[1]), atoi(a[2]), atoi(a[3]), atoi(a[4]),
                          atoi(a[5]), atoi(a[6]), atoi(a[7]), atoi(a[8])};
    tmac_error error;
    require(tmac_tensor_complete(&tensor, &error), &error);
    a += TENSOR_ARGUMENTS;
    size_t tokens = atoi(a[0]), bytes = tmac_tensor_bytes(&tensor);
    size_t inputs = tokens * tmac_input_width(&tensor), results = tokens * tensor.rows;
    uint8_t *data = allocate(bytes);
    float *x = allocate(inputs * sizeof(float)), *y = allocate(results * sizeof(float));
    FILE *in = fopen(a[2], "rb"), *out = fopen(a[3], "wb");
    require_usage(in && out && fread(data, 1, bytes, in) == bytes && fread(x, sizeof(float), inputs, in) == inputs,
                  "cannot open multiply's files");
    fclose(in);

    tmac_matrix *matrix;
    require(tmac_matrix_new(start_runtime(), &tensor, data, &matrix, &error), &error);
    tmac_plan *plan = tmac_matrix_plan(matrix);
    const tmac_plan own = *plan;
    printf("tmac: %s kernels\n", tmac_runtime_isa(plan->runtime));
    for (char **schedule = a + 4; *schedule; schedule++) {
        const tmac_weight_format *held = plan->format;
        *plan = own;
        if (strcmp(*schedule, "default")) require(tmac_plan_force_named(plan, *schedule, &error), &error);
        if (plan->format != held) require(tmac_matrix_repack(matrix, data, &error), &error);
        memset(y, 0x7f, results * sizeof(float));
        require(tmac_matrix_multiply(matrix, x, y, tokens, atoi(a[1]), NULL, &error), &error);
        print_report(plan);
        require_usage(fwrite(y, sizeof(float), results, out) == results, "cannot write multiply's output");
    }
    return fclose(out) != 0;
}
