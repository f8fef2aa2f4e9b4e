/* The descriptions of the generated kernels. tmac_py/compiler/registry.py fills these in from the generator's own
 * layouts, so the runtime takes the sizes of tiles and of prepared tokens from here. docs/kernels.md has a glossary. */
#pragma once

#include "attention/contracts.h"
#include "floats/contracts.h"
#include "format.h"
#include "panels/contracts.h"

/* What a plan has a kernel for. The two phases are tuned. The others are for a few tokens, and give the same bits as
 * decoding. */
enum { TMAC_DECODE, TMAC_PREFILL, TMAC_PHASES, TMAC_FEW = TMAC_PHASES, TMAC_PAIR, TMAC_ROLES };

/* The size of something that grows with the groups in a row. */
typedef struct {
    int64_t fixed, per_group;
} tmac_size;

static inline size_t tmac_size_of(tmac_size size, int64_t groups) { return size.fixed + size.per_group * groups; }

typedef enum { TMAC_LAYOUT_PLANES = 1, TMAC_LAYOUT_STACKED, TMAC_LAYOUT_BYTES, TMAC_LAYOUTS } tmac_code_layout;

/* Some bits of a code, and where in a pack of vectors they are. */
typedef struct {
    uint8_t code, code_bit, vector, vector_bit, bits;
} tmac_field;

/* Weights as some kernels read them. tmac_py/codegen/tile.py defines a tile. */
typedef struct tmac_weight_format {
    tmac_code_layout layout;
    tmac_format of;
    int32_t tile_rows, lanes;
    int32_t code_bytes, group_bytes; /* of one group of a tile, without its scales and offsets and with them */
    int32_t header_bytes;            /* of a super-block */
    tmac_size tile;
    int32_t overread_bytes; /* that a kernel may load past the last tile */
    int32_t level_bytes;    /* a tile ends with so many first bytes of its own levels, and as many second ones */
    int32_t lookup_quads, paired_planes; /* for planes */
    /* For bytes: the code vectors in a pack, the bits that are inverted in each stored byte, and a field without bits
     * last. */
    int32_t pack_codes, code_flip;
    tmac_field fields[16];
} tmac_weight_format;

/* `next_x` is the second token, if the preparation takes two. */
typedef void tmac_prepare_fn(const float *x, const float *next_x, uint8_t *out, int64_t groups);

/* Activations as some kernels read them. Kernels that share a preparation round alike. */
typedef struct {
    tmac_prepare_fn *run;
    int32_t tokens;         /* that one call takes: 1 or 2 */
    int32_t token_multiple; /* a batch is padded to this by repeating its last token */
    tmac_size token;
    int32_t table_bits; /* the setting under which its kernels run */
    double max_nmse;    /* that its rounding can explain */
} tmac_preparation;

/* Computes `passes` times the kernel's rows for each token. Strides count bytes, but y's counts floats. */
typedef void tmac_product_fn(const uint8_t *weights, const uint8_t *inputs, float *y, int64_t passes, int64_t groups,
                             int64_t group_cols, int64_t tokens, int64_t tile_bytes, int64_t token_stride,
                             int64_t y_stride, int64_t prefetch_bytes);

typedef struct tmac_kernel {
    const char *schedule; /* without its prefetch distance, which is an argument */
    tmac_product_fn *run;
    const tmac_weight_format *format;
    const tmac_preparation *preparation;
    int32_t rows, tokens;
    bool takes_batch;                    /* of any size, in place of exactly `tokens` */
    int32_t min_tokens;                  /* fewer go to another kernel */
    const struct tmac_kernel *remainder; /* takes one tile, for those that are left over; perhaps this kernel itself */
} tmac_kernel;

typedef struct {
    const char *designs; /* as in "41-d05 51-805"; empty for any core, and then the last of its format */
    const tmac_kernel *kernels[TMAC_ROLES];
    int32_t prefetch_bytes;
} tmac_default;

#define TMAC_MAX_ROWS_IN_PLACE 8

/* y[i] = the float16 row at rows + i * row_stride, times x. */
typedef void tmac_in_place_fn(const uint8_t *rows, const float *x, float *y, int64_t row_stride, int64_t blocks);

typedef struct {
    tmac_in_place_fn *run;
    int32_t rows, block_cols;
} tmac_in_place_kernel;

/* Each list ends with an entry of zeros. */
typedef struct {
    const char *isa;
    const char *const *bases;          /* the instruction sets whose tunings hold for this one too */
    const char *const *needs;          /* CPU features, by their words in /proc/cpuinfo */
    const tmac_weight_format *formats; /* the fastest first, and the usual layout */
    const tmac_kernel *kernels;
    const tmac_default *defaults;
    const tmac_fold *folds;
    const tmac_microkernel *microkernels;
    int32_t kernel_count, fold_count, microkernel_count, max_prefetch_bytes;
    uint32_t left_to_ggml; /* a bit for each source on which ggml's kernels are usually faster */
    /* Empty, unless the set is made for llama.cpp. */
    tmac_attention_kernels attention;
    tmac_float_kernels floats;
    tmac_in_place_kernel in_place;
} tmac_kernel_set;

/* A line of tuning/cores.toml. */
typedef struct {
    const char *id; /* as in "41-d05"; empty for any other ARM core, and then the last */
    int32_t rank;
    bool is_little;
} tmac_design;

struct tmac_kernels {
    const tmac_kernel_set *const *sets; /* the best first, and then NULL */
    const tmac_design *designs;
    const char *kcfg_text; /* for a runtime that is given no kcfg; or NULL */
};
