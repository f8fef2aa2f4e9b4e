/* ggml's flash attention, on the generated kernels. */
#include "attention/attention.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "operation.h"
#include "os/os.h"
#include "preference.h"
#include "runtime.h"

#define KNOWN_SOURCES 6   /* queries, keys, values, mask, sinks and a list of rows */
#define KNOWN_OP_PARAMS 5 /* the scale, ALiBi's bias and the cap, and two hints that change no result */

typedef tmac_ggml_tensor tensor;

static atomic_bool is_taken, is_left, are_row_lists_left, has_named[TMAC_MAX_CORE_TYPES];
static const tmac_attention_schedule *schedules[TMAC_MAX_CORE_TYPES]; /* empty during the probe */

static const tmac_attention_kernels *kernels(void) { return &tmac_ggml.runtime->set->attention; }

/* A dimension of one serves every index. */
static tmac_rows rows_of(const tensor *t) {
    return t ? (tmac_rows){t->data, t->nb[1], t->nb[2], t->ne[3] == 1 ? 0 : t->nb[3]} : (tmac_rows){0};
}

static bool is_a_cache(const tensor *t) { return t->type == TMAC_GGML_F16 || t->type == TMAC_GGML_Q8_0; }

static tmac_cache cache_of(const tensor *t) {
    return (tmac_cache){rows_of(t), t->type == TMAC_GGML_F16 ? TMAC_CACHE_F16 : TMAC_CACHE_Q8_0, (int32_t) t->ne[0]};
}

static bool is_a_row_list(const tensor *list, const tensor *q) {
    return list->type == TMAC_GGML_I32 && list->nb[0] == sizeof(int32_t) && list->ne[1] == q->ne[3] &&
           tmac_ggml_is_matrix(list);
}

/* Why the kernels cannot take the operation, or NULL if they can. */
static const char *why_unusual(const tensor *op) {
    const tensor *q = op->src[0], *k = op->src[1], *v = op->src[2], *mask = op->src[3], *list = op->src[5];
    for (int i = KNOWN_SOURCES; i < TMAC_GGML_SOURCES; i++)
        if (op->src[i]) return "it has an input that tmac does not know";
    for (int i = KNOWN_OP_PARAMS; i < TMAC_GGML_OP_PARAMS; i++)
        if (op->op_params[i]) return "it has a parameter that tmac does not know";
    if (list && (are_row_lists_left || !is_a_row_list(list, q))) return "its list of rows is not as tmac knows";
    for (int i = 0; i < 4; i++) {
        const tensor *t = op->src[i];
        if (t && t->nb[0] != tmac_ggml.host.get_type_traits(t->type)->block_bytes) return "its rows are not contiguous";
        if (t && t->ne[3] != 1 && t->ne[3] != q->ne[3]) return "only some of its sequences share an input";
    }
    if (q->type != TMAC_GGML_F32 || op->type != TMAC_GGML_F32 || !tmac_is_dense(op))
        return "its queries or its result are not plain float32";
    if (k->ne[2] != v->ne[2]) return "its keys and its values differ in their number of heads";
    return mask && (mask->type != TMAC_GGML_F16 || mask->ne[2] != 1) ? "its mask is not one of float16 for all heads"
                                                                     : NULL;
}

static tmac_attention attention_of(const tensor *op) {
    const tensor *q = op->src[0], *k = op->src[1], *sinks = op->src[4], *list = op->src[5];
    struct {
        float scale, max_bias, cap;
    } given;
    memcpy(&given, op->op_params, sizeof given);
    return (tmac_attention){
        .sequences = q->ne[3],
        .tokens = q->ne[1],
        .heads = q->ne[2],
        .cache_heads = k->ne[2],
        .positions = list ? list->ne[0] : k->ne[1],
        .row_list = {list ? list->data : NULL, 0, 0, list ? list->nb[1] : 0},
        .queries = rows_of(q),
        .keys = cache_of(k),
        .values = cache_of(op->src[2]),
        .mask = rows_of(op->src[3]),
        .sinks = sinks ? sinks->data : NULL,
        .scale = given.scale,
        .cap = given.cap,
        .max_bias = given.max_bias,
        .is_prompt = tmac_ggml.is_in_a_prompt,
        .out = op->data,
    };
}

static bool decline(const char *why) {
    tmac_ggml_say("tmac: attention stays on ggml's kernels, as %s", why);
    return false;
}

static bool takes(const tensor *op) {
    const tensor *q = op->src[0], *k = op->src[1], *v = op->src[2];
    char why[200];
    if (op->op != tmac_ggml.flash_attention || !is_taken || !tmac_ggml_rows(q)) return false;
    const char *unusual = why_unusual(op);
    if (unusual) return decline(unusual);
    if (!is_a_cache(k) || !is_a_cache(v)) {
        snprintf(why, sizeof why, "its cache has keys of %s and values of %s, and tmac reads f16 and q8_0",
                 tmac_ggml.host.type_name(k->type), tmac_ggml.host.type_name(v->type));
        return decline(why);
    }
    const tmac_attention work = attention_of(op);
    if (!tmac_can_attend(kernels(), &work)) {
        snprintf(why, sizeof why, "its heads have keys of %d and values of %d, and tmac needs multiples of 16",
                 (int) k->ne[0], (int) v->ne[0]);
        return decline(why);
    }
    return true;
}

static size_t workspace_bytes(const tensor *op, int threads) {
    const tmac_attention work = attention_of(op);
    return tmac_attention_workspace_bytes(kernels(), &work, threads);
}

static bool compute(const tmac_ggml_thread *own, tensor *op) {
    const tmac_attention work = attention_of(op);
    if (own->workspace_bytes < workspace_bytes(op, own->count)) return false; /* planned before the takeover */
    const tmac_thread thread = tmac_thread_of(own);
    const int type = tmac_core_type(&tmac_ggml.runtime->cores, tmac_os_current_cpu());
    const tmac_attention_schedule *chosen = schedules[type];
    if (chosen && chosen != kernels()->schedules && !has_named[type] && !atomic_exchange(&has_named[type], true))
        tmac_ggml_say("tmac: core %s ran attention with %s (tuned)", tmac_ggml.runtime->cores.ids[type], chosen->name);
    tmac_attend(kernels(), chosen ? chosen : kernels()->schedules, &work, own->workspace, &thread);
    return true;
}

void tmac_take_attention(bool is_now_taken) { is_taken = is_now_taken; }
void tmac_leave_attention_to_ggml(void) { is_left = true; }
void tmac_leave_row_lists_to_ggml(void) { are_row_lists_left = true; }

static void take_over(void) {
    tmac_error why;
    if (is_left) return;
    if (tmac_kcfg_leaves_to_ggml(tmac_ggml.runtime, "attention")) decline("the kcfg says so");
    else if (tmac_choose_attention(tmac_ggml.runtime, schedules, &why)) tmac_ggml_decline(&why);
    else is_taken = true;
}

const tmac_operation tmac_attention_operation = {
    .name = "attention",
    .count_line = "tmac: the attention kernels ran %lld times",
    .take_over = take_over,
    .takes = takes,
    .workspace_bytes = workspace_bytes,
    .compute = compute,
};
