"""The tensors and settings of a model with a preset's sizes: a Llama, perhaps with experts, a Qwen3.5 or a Gemma 4."""

from dataclasses import dataclass

from gguf import GGUFValue, GGUFValueType

from tmac_py.bench.gemma_architecture import Shapes, gemma_block, gemma_embeddings, gemma_settings
from tmac_py.formats.container import Metadata

_FULL_ATTENTION_EVERY, _CONVOLUTION = 4, 4


@dataclass(frozen=True, slots=True)
class Architecture:
    metadata: Metadata
    embeddings: Shapes
    """The token embedding, and the output layer unless it is tied."""
    matrices: Shapes
    floats: Shapes


def _feed_forward(sizes: dict[str, int]) -> tuple[Shapes, Shapes]:
    width, ffn = sizes["width"], sizes["ffn"]
    dense: Shapes = {"ffn_gate": (ffn, width), "ffn_up": (ffn, width), "ffn_down": (width, ffn)}
    if not (experts := sizes.get("experts")):
        return dense, {}
    stacks = {f"{name}_exps": (experts, *shape) for name, shape in dense.items()}
    return stacks, {"ffn_gate_inp.weight": (experts, width)}


def _attention(sizes: dict[str, int], block: int) -> tuple[Shapes, Shapes]:
    width, head = sizes["width"], sizes.get("head_size", sizes["width"] // sizes["heads"])
    queries, keys = head * sizes["heads"], head * sizes["kv_heads"]
    full: Shapes = {"attn_k": (keys, width), "attn_v": (keys, width), "attn_output": (width, queries)}
    if not (heads := sizes.get("linear_heads")):
        return full | {"attn_q": (queries, width)}, {"ffn_norm.weight": (width,)}
    floats: Shapes = {"post_attention_norm.weight": (width,)}
    if (block + 1) % _FULL_ATTENTION_EVERY == 0:  # each query comes with a gate
        return full | {"attn_q": (2 * queries, width)}, floats | {f"attn_{x}_norm.weight": (head,) for x in "qk"}
    inner = heads * sizes["linear_head_size"]
    floats |= {"ssm_conv1d.weight": (3 * inner, _CONVOLUTION), "ssm_norm.weight": (sizes["linear_head_size"],)}
    floats |= {"ssm_dt.bias": (heads,), "ssm_a": (heads,)}
    floats |= {"ssm_alpha.weight": (heads, width), "ssm_beta.weight": (heads, width)}
    return {"attn_qkv": (3 * inner, width), "attn_gate": (inner, width), "ssm_out": (width, inner)}, floats


def _metadata(sizes: dict[str, int]) -> Metadata:
    counts = {"block_count": sizes["blocks"], "embedding_length": sizes["width"], "feed_forward_length": sizes["ffn"]}
    counts |= {"attention.head_count": sizes["heads"], "attention.head_count_kv": sizes["kv_heads"]}
    counts |= {"vocab_size": sizes["vocabulary"], "context_length": 32768}
    others = {"attention.layer_norm_rms_epsilon": GGUFValue(1e-5, GGUFValueType.FLOAT32)}
    if "experts" in sizes:
        counts |= {"expert_count": sizes["experts"], "expert_used_count": sizes["experts_used"]}
    if heads := sizes.get("linear_heads"):
        head, linear_head = sizes["head_size"], sizes["linear_head_size"]
        counts |= {"attention.key_length": head, "attention.value_length": head, "rope.dimension_count": head // 4}
        counts |= {"ssm.conv_kernel": _CONVOLUTION, "ssm.inner_size": heads * linear_head}
        counts |= {"ssm.state_size": linear_head, "ssm.time_step_rank": heads, "ssm.group_count": heads}
        others["rope.dimension_sections"] = GGUFValue([11, 11, 10, 0], GGUFValueType.ARRAY, GGUFValueType.INT32)
    if is_gemma := "block_inputs" in sizes:
        others |= gemma_settings(sizes)
    architecture = "qwen35" if heads else "gemma4" if is_gemma else "llama"
    settings = {key: GGUFValue(value, GGUFValueType.UINT32) for key, value in counts.items()} | others
    return {f"{architecture}.{key}": value for key, value in settings.items()} | {
        "general.architecture": GGUFValue(architecture, GGUFValueType.STRING),
        "tokenizer.ggml.model": GGUFValue("none", GGUFValueType.STRING),
    }


def architecture_of(sizes: dict[str, int]) -> Architecture:
    width, matrices, floats = sizes["width"], Shapes(), Shapes({"output_norm.weight": (sizes["width"],)})
    more_embeddings, more_floats = gemma_embeddings(sizes) if (is_gemma := "block_inputs" in sizes) else ({}, {})
    for block in range(sizes["blocks"]):
        floats[f"blk.{block}.attn_norm.weight"] = (width,)
        parts = [gemma_block(sizes, block)] if is_gemma else [_attention(sizes, block), _feed_forward(sizes)]
        for own_matrices, own_floats in parts:
            matrices |= {f"blk.{block}.{name}.weight": shape for name, shape in own_matrices.items()}
            floats |= {f"blk.{block}.{name}": shape for name, shape in own_floats.items()}
    embeddings = ("token_embd.weight",) if sizes.get("tied") else ("token_embd.weight", "output.weight")
    shapes: Shapes = dict.fromkeys(embeddings, (sizes["vocabulary"], width))
    return Architecture(_metadata(sizes), shapes | more_embeddings, matrices, floats | more_floats)
