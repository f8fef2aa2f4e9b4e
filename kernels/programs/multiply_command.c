/* multiply LAYOUT TOKENS THREADS INPUT OUTPUT SCHEDULE...
 *
 * INPUT holds an INT_N tensor and then x. OUTPUT gets one y for each schedule; "default" is the plan's own.
 */
#include <string.h>

#include "matrix.h"
#include "operands.h"

int multiply_command(int argc, char **argv) {
    if (argc < LAYOUT_ARGUMENTS + 5) die("multiply has too few arguments");
    tmac_layout layout = parse_layout(argv);
    argv += LAYOUT_ARGUMENTS;
    size_t tokens = atoi(argv[0]), weight_bytes = tmac_layout_bytes(&layout);
    size_t input_bytes = weight_bytes + tokens * tmac_layout_width(&layout) * sizeof(float);
    size_t results = tokens * layout.rows;
    uint8_t *input = allocate_or_die(input_bytes);
    float *y = allocate_or_die(results * sizeof(float));
    FILE *in = fopen(argv[2], "rb"), *out = fopen(argv[3], "wb");
    if (!in || !out || fread(input, 1, input_bytes, in) != input_bytes) die("cannot open multiply's files");

    tmac_error error;
    tmac_matrix *matrix = tmac_matrix_new(&layout, input, &tmac_linked_kernels, getenv("TMAC_KCFG_FILE"), &error);
    if (!matrix) die(error.text);
    const tmac_plan own = matrix->plan;
    for (char **schedule = argv + 4; *schedule; schedule++) {
        matrix->plan = own;
        if (strcmp(*schedule, "default")) {
            tmac_choice choice;
            if (!tmac_plan_find(&own, *schedule, &choice, &error)) die(error.text);
            tmac_plan_force(&matrix->plan, choice);
        }
        memset(y, 0x7f, results * sizeof(float));
        if (!tmac_matrix_multiply(matrix, (float *) (input + weight_bytes), y, tokens, atoi(argv[1]), NULL, &error))
            die(error.text);
        tmac_plan_report(&matrix->plan, stdout);
        if (fwrite(y, sizeof(float), results, out) != results) die("cannot write multiply's output");
    }
    return fclose(out) != 0;
}
