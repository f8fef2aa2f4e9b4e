/* Shares one product among threads: first the activations, then tiles of rows, claimed as each thread becomes free. */
#include "multiply.h"

#include <string.h>

#include "counting.h"
#include "inputs.h"
#include "os/os.h"
#include "panels/panels.h"
#include "status.h"

#define PREFILL_ROWS 128 /* so many stay in cache while a batch passes over them; no kernel takes more */
#define FIRST_CLAIM 0.9f /* of the share that a thread usually gets done */
#define FASTEST_GROWTH 0.05f
#define REMEMBERED_CORES 256

typedef struct {
    atomic_int next_tile;
    /* What has been prepared. */
    _Alignas(TMAC_ALIGNMENT) const tmac_preparation *preparation;
    const void *mapped_for; /* the weights, if they read their inputs through a column map of their own */
    int32_t cols, tokens;
    tmac_outliers outliers[TMAC_BATCH_TOKENS];
    _Alignas(TMAC_ALIGNMENT) uint8_t inputs[];
} workspace;

typedef struct {
    const tmac_plan *plan;
    tmac_choice *choices; /* of this thread's core */
    const uint8_t *weights, *inputs;
    const tmac_outliers *outliers;
    int64_t tokens, token_stride;
    int role; /* of the kernel that takes the first tokens */
    tmac_output y;
} batch;

static const tmac_thread alone = {.count = 1};

static void wait_for_all(const tmac_thread *thread) {
    if (thread->count > 1) thread->barrier(thread->context);
}

static workspace *aligned(void *memory) { return (workspace *) tmac_aligned((uintptr_t) memory); }

/* `wanted`, or if the tokens are too few for its kernel, a smaller kernel that reads the same inputs. */
static int role_for(const tmac_choice choices[TMAC_ROLES], int wanted, int64_t tokens) {
    if (tokens > 1 && tokens >= choices[wanted].kernel->min_tokens) return wanted;
    return tokens > 1 && tokens >= choices[TMAC_PAIR].kernel->min_tokens ? TMAC_PAIR : TMAC_DECODE;
}

/* Every core type gives the same preparation, so the first one is used. */
static int first_role(const tmac_plan *plan, int64_t tokens, tmac_arithmetic arithmetic) {
    const tmac_choice *choices = plan->choices[0];
    if (arithmetic != TMAC_BY_SIZE && choices[TMAC_PREFILL].kernel->takes_batch) return TMAC_PREFILL;
    return role_for(choices, tokens > TMAC_FEW_TOKENS ? TMAC_PREFILL : TMAC_FEW, tokens);
}

static const tmac_preparation *preparation_of(const tmac_plan *plan, int role) {
    return plan->choices[0][role].kernel->preparation;
}

static bool takes_panels(const tmac_plan *plan, int64_t tokens, tmac_arithmetic arithmetic) {
    if (!tmac_is_tiled(plan)) return true;
    return plan->panel_tokens &&
           (arithmetic == TMAC_BY_SIZE ? tokens >= plan->panel_tokens : arithmetic == TMAC_AS_PROMPT);
}

size_t tmac_workspace_bytes(const tmac_plan *plan, int64_t tokens) {
    size_t bytes = takes_panels(plan, tokens, TMAC_AS_PROMPT) ? tmac_panel_workspace_bytes(plan, tokens) : 0;
    for (int role = 0; role < TMAC_ROLES && tmac_is_tiled(plan); role++) {
        const tmac_preparation *p = preparation_of(plan, role);
        bytes =
            most(bytes, tmac_padded_tokens(p, least(tokens, TMAC_BATCH_TOKENS)) * tmac_token_stride(p, plan->groups));
    }
    return TMAC_ALIGNMENT + sizeof(workspace) + bytes;
}

static int64_t tokens_at_once(const batch *b, const tmac_kernel *kernel) {
    return kernel->takes_batch ? b->tokens : kernel->tokens;
}

static void call(const batch *b, tmac_choice choice, int64_t tile, int64_t passes, int64_t token, float *y,
                 int64_t y_stride) {
    const tmac_plan *plan = b->plan;
    choice.kernel->run(b->weights + tile * plan->tile_bytes, b->inputs + token * b->token_stride, y, passes,
                       plan->groups, plan->format->of.group_cols, b->tokens, plan->tile_bytes, b->token_stride,
                       y_stride, choice.prefetch_bytes);
}

/* For results that a kernel cannot write in place: a tile that passes the last row, or tokens that lie scattered. */
static void call_and_copy(const batch *b, tmac_choice choice, int64_t tile, int64_t passes, int64_t token) {
    float results[TMAC_BATCH_TOKENS * PREFILL_ROWS];
    int64_t rows = passes * choice.kernel->rows, first_row = tile * b->plan->format->tile_rows;
    call(b, choice, tile, passes, token, results, rows);
    for (int64_t i = 0; i < tokens_at_once(b, choice.kernel); i++)
        memcpy(tmac_results_of(b->y, token + i) + first_row, results + i * rows,
               least(rows, b->plan->tensor.rows - first_row) * sizeof(float));
}

/* Tiles [first, last), for as many tokens as the kernel takes at once. */
static void multiply_tiles(const batch *b, tmac_choice choice, int64_t first, int64_t last, int64_t token) {
    int64_t tile_rows = b->plan->format->tile_rows, pass_tiles = choice.kernel->rows / tile_rows;
    int64_t passes = (least(last, b->plan->tensor.rows / tile_rows) - first) / pass_tiles;
    int64_t tokens = tokens_at_once(b, choice.kernel);
    if (passes && b->y.list && tokens > 1) call_and_copy(b, choice, first, passes, token);
    else if (passes)
        call(b, choice, first, passes, token, tmac_results_of(b->y, token) + first * tile_rows, b->y.stride);
    choice.kernel = choice.kernel->remainder;
    for (int64_t tile = first + passes * pass_tiles; tile < last; tile++)
        for (int64_t done = 0; done < tokens; done += tokens_at_once(b, choice.kernel))
            call_and_copy(b, choice, tile, 1, token + done);
}

/* Tiles [first, last), for all tokens. */
static void multiply_piece(const batch *b, int64_t first, int64_t last) {
    for (int64_t token = 0; token < b->tokens;) {
        tmac_choice *choice = &b->choices[token ? role_for(b->choices, b->role, b->tokens - token) : b->role];
        if (!__atomic_load_n(&choice->has_run, __ATOMIC_RELAXED))
            __atomic_store_n(&choice->has_run, 1, __ATOMIC_RELAXED);
        tmac_choice own = {.kernel = choice->kernel, .prefetch_bytes = choice->prefetch_bytes};
        multiply_tiles(b, own, first, last, token);
        token += tokens_at_once(b, own.kernel);
    }
    int64_t tile_rows = b->plan->format->tile_rows, end_row = least(last * tile_rows, b->plan->tensor.rows);
    tmac_add_outliers(b->plan, b->weights, b->outliers, b->tokens, first * tile_rows, end_row,
                      (tmac_output){b->y.data + first * tile_rows, b->y.stride, b->y.list});
}

static void multiply_claim(const batch *b, int64_t first, int64_t last) {
    const int64_t piece =
        b->role == TMAC_DECODE && b->tokens == 1 ? last - first : PREFILL_ROWS / b->plan->format->tile_rows;
    for (; first < last; first += piece) multiply_piece(b, first, least(first + piece, last));
}

/* Tiles [first, last) of all that the threads share, and how many this thread has had. */
typedef struct {
    atomic_int *next_tile;
    int64_t tiles, threads, first_size;
    int64_t first, last, taken;
} claims;

/* False if nothing is left. Claims shrink as the work runs out, so the last one of a slow core is small. */
static bool claim(const batch *b, claims *c) {
    const int tile_rows = b->plan->format->tile_rows;
    const int pass_tiles = b->choices[b->role].kernel->rows / tile_rows;
    const int64_t left = c->tiles - atomic_load_explicit(c->next_tile, memory_order_relaxed);
    int64_t size = c->threads == 1 ? left : left / (TMAC_CLAIMS_PER_THREAD * c->threads);
    if (!c->taken && c->first_size > size) size = c->first_size;
    if (b->tokens > TMAC_FEW_TOKENS) size = least(size, PREFILL_ROWS / tile_rows);
    size = size < pass_tiles ? pass_tiles : size / pass_tiles * pass_tiles;
    c->first = atomic_fetch_add_explicit(c->next_tile, (int) size, memory_order_relaxed);
    if (c->first >= c->tiles) return false;
    c->last = least(c->first + size, c->tiles);
    c->taken += c->last - c->first;
    return true;
}

/* The barrier also ends the preparation of a batch. */
static void begin_product(workspace *shared, const tmac_thread *thread) {
    if (thread->index == 0) atomic_store_explicit(&shared->next_tile, 0, memory_order_relaxed);
    wait_for_all(thread);
}

/* Without the weights, the inputs and the results. */
static batch batch_here(tmac_plan *plan, int64_t tokens, int role) {
    return (batch){plan, plan->choices[tmac_core_type(&plan->runtime->cores, tmac_os_current_cpu())], .tokens = tokens,
                   .token_stride = tmac_token_stride(preparation_of(plan, role), plan->groups), .role = role};
}

static tmac_status refuse_untiled(const tmac_plan *plan, tmac_error *error) {
    return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Call tmac_multiply", "%s weights are multiplied in one step",
                     tmac_source_name(plan->tensor.source));
}

static tmac_status prepare(const tmac_plan *plan, const void *weights, tmac_input x, int64_t tokens, int role,
                           workspace *shared, const tmac_thread *thread, tmac_error *error) {
    const tmac_preparation *preparation = preparation_of(plan, role);
    if (thread->index == 0) {
        shared->preparation = preparation;
        shared->mapped_for = plan->tensor.inputs ? weights : NULL;
        shared->cols = plan->tensor.cols;
        shared->tokens = (int32_t) tokens;
    }
    bool ok = tmac_prepare_batch(plan, preparation, weights, x, tokens, shared->inputs, shared->outliers, thread);
    return ok ? TMAC_OK : tmac_out_of_memory(error);
}

tmac_status tmac_prepare(const tmac_plan *plan, const void *weights, tmac_input x, int64_t tokens, void *memory,
                         const tmac_thread *thread, tmac_error *error) {
    if (tokens < 1 || tokens > TMAC_BATCH_TOKENS)
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Prepare 1 to TMAC_BATCH_TOKENS at a time",
                         "%lld tokens are no batch", (long long) tokens);
    if (!tmac_is_tiled(plan)) return refuse_untiled(plan, error);
    const int role = first_role(plan, tokens, TMAC_BY_SIZE);
    return prepare(plan, weights, x, tokens, role, aligned(memory), thread ? thread : &alone, error);
}

/* How much of a product this core usually does, for one token or for a batch, where an even share is 1. It is the
 * core's and not the thread's, as some programs start their threads anew for each token. */
static _Atomic float *usual_share_here(int64_t tokens, const tmac_thread *thread) {
    static struct {
        _Alignas(TMAC_ALIGNMENT) _Atomic float of[2];
    } shares[REMEMBERED_CORES];
    const int cpu = tmac_os_current_cpu(); /* which a Mac does not tell */
    return &shares[(cpu < 0 ? thread->index : cpu) % REMEMBERED_CORES].of[tokens > 1];
}

/* Each claim starts new streams from memory, and many small ones cost a tenth of the bandwidth. So a thread first takes
 * nearly all that it usually gets done, which on a slow core is less. */
static claims claims_of(workspace *shared, int64_t tiles, float usual_share, const tmac_thread *thread) {
    return (claims){&shared->next_tile, tiles, thread->count, FIRST_CLAIM * usual_share * tiles / thread->count};
}

/* It falls quickly and grows slowly, as one claim that is too large makes all the threads wait. */
static void update_share(_Atomic float *usual_share, const claims *c) {
    const float old = *usual_share, change = ((float) (c->taken * c->threads) / c->tiles - old) / 2;
    if (c->threads == 1) return;
    atomic_store_explicit(usual_share, old + (change < FASTEST_GROWTH ? change : FASTEST_GROWTH), memory_order_relaxed);
}

static void multiply_prepared(tmac_plan *plan, const void *weights, tmac_output y, int role, workspace *shared,
                              const tmac_thread *thread) {
    _Atomic float *usual_share = usual_share_here(shared->tokens, thread);
    batch work = batch_here(plan, shared->tokens, role);
    work.weights = weights;
    work.inputs = shared->inputs;
    work.outliers = shared->outliers;
    work.y = y;
    claims c = claims_of(shared, plan->tiles, *usual_share, thread);
    while (claim(&work, &c)) multiply_claim(&work, c.first, c.last);
    update_share(usual_share, &c);
}

tmac_status tmac_multiply_prepared(tmac_plan *plan, const void *weights, tmac_output y, void *memory,
                                   const tmac_thread *thread, tmac_error *error) {
    if (!thread) thread = &alone;
    if (!tmac_is_tiled(plan)) return refuse_untiled(plan, error);
    workspace *shared = aligned(memory);
    begin_product(shared, thread);
    const int role = first_role(plan, shared->tokens, TMAC_BY_SIZE);
    if (shared->preparation != preparation_of(plan, role) || shared->cols != plan->tensor.cols ||
        shared->mapped_for != (plan->tensor.inputs ? weights : NULL))
        return tmac_fail(error, TMAC_ERROR_ARGUMENT, "Call tmac_prepare with this plan and these weights",
                         "the activations were prepared for other kernels");
    multiply_prepared(plan, weights, y, role, shared, thread);
    return TMAC_OK;
}

/* The tiles are numbered through all the products, so a claim may run from one into the next. */
tmac_status tmac_multiply_gemvs(tmac_plan *plan, const tmac_gemv *products, int64_t count, void *memory,
                                const tmac_thread *thread, tmac_error *error) {
    workspace *shared = aligned(memory);
    const tmac_preparation *preparation = preparation_of(plan, TMAC_DECODE);
    if (thread->index == 0) shared->preparation = NULL;
    begin_product(shared, thread);
    _Atomic float *usual_share = usual_share_here(1, thread);
    claims c = claims_of(shared, count * plan->tiles, *usual_share, thread);
    tmac_outliers outliers;
    batch work = batch_here(plan, 1, TMAC_DECODE);
    work.outliers = &outliers;
    for (const tmac_gemv *prepared = NULL; claim(&work, &c);) {
        for (int64_t before = c.first - c.first % plan->tiles; before < c.last; before += plan->tiles) {
            const tmac_gemv *own = &products[before / plan->tiles];
            if (own != prepared) work.inputs = tmac_prepare_cached(plan, preparation, own->weights, own->x, &outliers);
            if (!work.inputs) return tmac_out_of_memory(error);
            prepared = own;
            work.weights = own->weights;
            work.y = (tmac_output){own->y};
            multiply_claim(&work, c.first > before ? c.first - before : 0, least(c.last - before, plan->tiles));
        }
    }
    update_share(usual_share, &c);
    return TMAC_OK;
}

/* A thread that has failed still comes to every barrier. */
static tmac_status multiply_batch(tmac_plan *plan, const void *weights, tmac_input x, tmac_output y, int64_t tokens,
                                  tmac_arithmetic arithmetic, void *memory, const tmac_thread *thread,
                                  tmac_error *error) {
    workspace *shared = aligned(memory);
    if (takes_panels(plan, tokens, arithmetic)) {
        if (thread->index == 0) shared->preparation = NULL;
        return tmac_multiply_panels(plan, weights, x, y, tokens, shared->inputs, thread) ? TMAC_OK
                                                                                         : tmac_out_of_memory(error);
    }
    const int role = first_role(plan, tokens, arithmetic);
    if (tokens == 1 && role == TMAC_DECODE) {
        const tmac_gemv gemv = {weights, tmac_token_of(x, 0), tmac_results_of(y, 0)};
        return tmac_multiply_gemvs(plan, &gemv, 1, memory, thread, error);
    }
    const tmac_status prepared = prepare(plan, weights, x, tokens, role, shared, thread, error);
    begin_product(shared, thread);
    if (!prepared) multiply_prepared(plan, weights, y, role, shared, thread);
    return prepared;
}

/* Panels take even batches, as a short last one would not repay its folding. */
static int64_t batch_tokens(const tmac_plan *plan, int64_t tokens, tmac_arithmetic arithmetic) {
    return takes_panels(plan, tokens, arithmetic) ? parts_of(tokens, parts_of(tokens, TMAC_PANEL_BATCH))
                                                  : TMAC_BATCH_TOKENS;
}

tmac_status tmac_multiply_by(tmac_arithmetic arithmetic, tmac_plan *plan, const void *weights, tmac_input x,
                             tmac_output y, int64_t tokens, void *memory, const tmac_thread *thread,
                             tmac_error *error) {
    if (!thread) thread = &alone;
    tmac_status status = TMAC_OK;
    for (int64_t done = 0, count; done < tokens; done += count) {
        count = least(batch_tokens(plan, tokens - done, arithmetic), tokens - done);
        tmac_input from = x;
        tmac_output to = y;
        if (x.list) from.list += done;
        else from.data += done * x.stride;
        if (y.list) to.list += done;
        else to.data += done * y.stride;
        if (done) wait_for_all(thread);
        const tmac_status own = multiply_batch(plan, weights, from, to, count, arithmetic, memory, thread, error);
        if (own) status = own;
    }
    return status;
}

tmac_status tmac_multiply(tmac_plan *plan, const void *weights, tmac_input x, tmac_output y, int64_t tokens,
                          void *memory, const tmac_thread *thread, tmac_error *error) {
    return tmac_multiply_by(TMAC_BY_SIZE, plan, weights, x, y, tokens, memory, thread, error);
}
