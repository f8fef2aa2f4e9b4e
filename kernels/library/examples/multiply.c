/* Multiplies a Q4_0 matrix by a few tokens on the kernels, and checks the result in plain C. */
#include <stdio.h>
#include <stdlib.h>

#include "tmac.h"

enum { ROWS = 200, COLS = 256, TOKENS = 9, THREADS = 2 };

/* As in a GGUF file: weight = scale * (code - 8), and byte i holds the codes of columns i and i + 16. */
typedef struct {
    uint16_t scale; /* a float16 */
    uint8_t codes[16];
} q4_0_block;

static q4_0_block blocks[ROWS][COLS / 32];
static float x[TOKENS][COLS], y[TOKENS][ROWS];

static void fill_at_random(void) {
    for (int row = 0; row < ROWS; row++)
        for (q4_0_block *block = blocks[row]; block < blocks[row] + COLS / 32; block++) {
            block->scale = 0x3400; /* 0.25 */
            for (int i = 0; i < 16; i++) block->codes[i] = (uint8_t) rand();
        }
    for (int token = 0; token < TOKENS; token++)
        for (int col = 0; col < COLS; col++) x[token][col] = (float) rand() / (float) RAND_MAX - 0.5f;
}

/* The squared error, as a share of the squared result. */
static double error_of(int tokens) {
    double signal = 0, noise = 0;
    for (int token = 0; token < tokens; token++)
        for (int row = 0; row < ROWS; row++) {
            double exact = 0;
            for (int col = 0; col < COLS; col++)
                exact +=
                    0.25 * ((blocks[row][col / 32].codes[col % 16] >> (col / 16 % 2 * 4) & 15) - 8) * x[token][col];
            signal += exact * exact;
            noise += (y[token][row] - exact) * (y[token][row] - exact);
        }
    return noise / signal;
}

int main(void) {
    fill_at_random();
    const tmac_tensor tensor = {.source = TMAC_SOURCE_Q4_0, .rows = ROWS, .cols = COLS};
    tmac_runtime *runtime = NULL;
    tmac_matrix *matrix = NULL;
    tmac_error error;
    bool is_right = true;

    tmac_status status = tmac_runtime_new(&tmac_linked_kernels, NULL, &runtime, &error);
    if (!status) status = tmac_matrix_new(runtime, &tensor, blocks, &matrix, &error);
    for (int tokens = 1; !status && tokens <= TOKENS; tokens += TOKENS - 1) {
        status = tmac_matrix_multiply(matrix, &x[0][0], &y[0][0], tokens, THREADS, NULL, &error);
        printf("%s, a batch of %d: the error is %.1e\n", tmac_runtime_isa(runtime), tokens, error_of(tokens));
        is_right &= error_of(tokens) < 2e-4;
    }
    if (status) fprintf(stderr, "%s. %s.\n", error.cause, error.fix);

    tmac_matrix_free(matrix);
    tmac_runtime_free(runtime);
    return status || !is_right;
}
