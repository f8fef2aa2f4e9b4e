/* Uses the runtime as another program would, through tmac.h alone. It prints the first check that fails. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tmac.h"

#define CHECK(condition) check(condition, __LINE__, #condition)

enum { ROWS = 203, COLS = 256, TOKENS = 100, THREADS = 3 };

static _Thread_local tmac_error error;
static float x[TOKENS][COLS], expected[TOKENS][ROWS], found[2][TOKENS][ROWS];
static int32_t from[TOKENS], to[TOKENS];
static tmac_plan *plan;
static void *weights[2], *workspace;
static int count;

static void check(bool holds, int line, const char *condition) {
    if (holds) return;
    printf("line %d: %s (%s)\n", line, condition, error.cause);
    exit(1);
}

static void *random_weights(const tmac_plan *own, tmac_tensor tensor) {
    CHECK(!tmac_tensor_complete(&tensor, &error));
    size_t bytes = tmac_tensor_bytes(&tensor);
    uint8_t *data = malloc(bytes), *repacked = tmac_allocate(tmac_plan_weight_bytes(own));
    for (size_t i = 0; i < bytes; i++) data[i] = rand() & 0x3f; /* any float of such bytes is finite */
    CHECK(!tmac_repack(own, data, repacked, &error));
    return repacked;
}

static void wait_for_all(void *barrier) { pthread_barrier_wait(barrier); }

/* As two matrices of an expert would: the listed tokens are prepared once, and multiplied twice. */
static void *expert(void *argument) {
    const tmac_thread *thread = argument;
    CHECK(!tmac_prepare(plan, weights[0], (tmac_input){*x, COLS, from}, count, workspace, thread, &error));
    for (int i = 0; i < 2; i++) {
        CHECK(!tmac_multiply_prepared(plan, weights[i], (tmac_output){*found[i], ROWS, to}, workspace, thread, &error));
        wait_for_all(thread->context);
    }
    return NULL;
}

static void run_expert(void) {
    pthread_barrier_t barrier;
    pthread_t ids[THREADS];
    tmac_thread threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        threads[i] = (tmac_thread){i, THREADS, wait_for_all, &barrier};
        pthread_create(&ids[i], NULL, expert, &threads[i]);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(ids[i], NULL);
}

/* The listed rows have the bits of a plain product of the same tokens, and no other row was written. Two steps give
 * the bits of one only for a batch that is too short for panels. */
static void check_listed(int matrix, bool in_two_steps) {
    static float gathered[TOKENS][COLS], zeros[ROWS];
    memset(expected, 0, sizeof expected);
    for (int i = 0; i < count; i++) memcpy(gathered[i], x[from[i]], sizeof x[0]);
    const tmac_input input = {*gathered, COLS, NULL};
    const tmac_output output = {*expected, ROWS, NULL};
    if (in_two_steps && count > 8) {
        CHECK(!tmac_prepare(plan, weights[matrix], input, count, workspace, NULL, &error));
        CHECK(!tmac_multiply_prepared(plan, weights[matrix], output, workspace, NULL, &error));
    } else {
        CHECK(!tmac_multiply(plan, weights[matrix], input, output, count, workspace, NULL, &error));
    }
    CHECK(memcmp(expected[0], zeros, sizeof zeros));
    for (int i = 0; i < TOKENS; i++)
        CHECK(!memcmp(found[matrix][to[i]], i < count ? expected[i] : zeros, sizeof zeros));
    memset(found[matrix], 0, sizeof found[matrix]);
}

static void check_products(tmac_runtime *runtime, tmac_tensor tensor) {
    CHECK(!tmac_plan_new(runtime, &tensor, &plan, &error));
    for (int i = 0; i < 2; i++) weights[i] = random_weights(plan, tensor);
    workspace = malloc(tmac_workspace_bytes(plan, TOKENS));
    const int counts[] = {1, 2, 3, 5, 13, 64, 65, 100};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        count = counts[i];
        CHECK(!tmac_multiply(plan, weights[0], (tmac_input){*x, COLS, from}, (tmac_output){*found[0], ROWS, to}, count,
                             workspace, NULL, &error));
        check_listed(0, false);
        if (count <= TMAC_BATCH_TOKENS) {
            run_expert();
            check_listed(0, true);
            check_listed(1, true);
        }
    }
}

static void check_errors(tmac_runtime *runtime) {
    tmac_runtime *other;
    tmac_plan *narrow;
    tmac_options options = TMAC_DEFAULT_OPTIONS;
    options.table_bits = 12;
    CHECK(tmac_runtime_new(&tmac_linked_kernels, &options, &other, &error) == TMAC_ERROR_ARGUMENT);
    options.table_bits = 0;
    options.isa = "mmx";
    CHECK(tmac_runtime_new(&tmac_linked_kernels, &options, &other, NULL) == TMAC_ERROR_MISSING_KERNEL);
    options.isa = NULL;
    options.kcfg_text = "[tmac]\nversion = 2";
    CHECK(tmac_runtime_new(&tmac_linked_kernels, &options, &other, &error) == TMAC_ERROR_KCFG && *error.fix);
    options.kcfg_text = "[tmac]\ntable_bits = 16";
    CHECK(!tmac_runtime_new(&tmac_linked_kernels, &options, &other, &error) && tmac_runtime_table_bits(other) == 16);
    CHECK(tmac_plan_new(other, &(tmac_tensor){TMAC_SOURCE_Q2_0, 8, 128}, &narrow, &error) == TMAC_ERROR_MISSING_KERNEL);
    tmac_runtime_free(other);
    options.table_bits = 8;
    CHECK(!tmac_runtime_new(&tmac_linked_kernels, &options, &other, &error) && tmac_runtime_table_bits(other) == 8);

    CHECK(tmac_plan_new(runtime, &(tmac_tensor){TMAC_SOURCE_Q2_0, 8, 100}, &narrow, &error) == TMAC_ERROR_MODEL);
    CHECK(!tmac_plan_new(runtime, &(tmac_tensor){TMAC_SOURCE_Q2_0, 8, 128}, &narrow, &error));
    tmac_input input = {*x, COLS, NULL};
    CHECK(tmac_prepare(plan, weights[0], input, TMAC_BATCH_TOKENS + 1, workspace, NULL, &error) == TMAC_ERROR_ARGUMENT);
    CHECK(!tmac_prepare(plan, weights[0], input, 8, workspace, NULL, &error));
    CHECK(tmac_multiply_prepared(narrow, weights[0], (tmac_output){*expected, ROWS, NULL}, workspace, NULL, &error) ==
          TMAC_ERROR_ARGUMENT);
}

int main(void) {
    for (int token = 0; token < TOKENS; token++) {
        from[token] = token * 7 % 31;
        to[token] = (token * 13 + 5) % TOKENS; /* a token may be read twice */
        for (int col = 0; col < COLS; col++) x[token][col] = rand() % 201 - 100;
    }
    tmac_runtime *runtime;
    CHECK(!tmac_runtime_new(&tmac_linked_kernels, NULL, &runtime, &error));
    check_products(runtime, (tmac_tensor){TMAC_SOURCE_Q2_0, ROWS, COLS});
    check_products(runtime, (tmac_tensor){TMAC_SOURCE_INT_N, 200, COLS, .bits = 4, .group_size = 128, .zeros = 1,
                                          .bm = 32, .kfactor = 8});
    check_errors(runtime);
    printf("passed on %s\n", tmac_runtime_isa(runtime));
}
