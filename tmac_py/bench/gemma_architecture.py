"""What a Gemma 4 has beyond a Llama, for a preset's sizes."""

from gguf import GGUFValue, GGUFValueType

from tmac_py.formats.container import Metadata

Shapes = dict[str, tuple[int, ...]]
_FULL_ATTENTION_EVERY = 5


def _has_window(block: int) -> bool:
    return (block + 1) % _FULL_ATTENTION_EVERY != 0


def _shares_cache(sizes: dict[str, int], block: int) -> bool:
    return block >= sizes["blocks"] - sizes["shared_blocks"]


def _ffn(sizes: dict[str, int], block: int) -> int:
    return sizes["ffn"] * (1 + _shares_cache(sizes, block))


def gemma_block(sizes: dict[str, int], block: int) -> tuple[Shapes, Shapes]:
    """A block's matrices and float tensors. Without a sliding window, its heads are twice as large."""
    width, inputs, ffn = sizes["width"], sizes["block_inputs"], _ffn(sizes, block)
    head = sizes["head_size"] * (2 - _has_window(block))
    matrices: Shapes = {"attn_q": (head * sizes["heads"], width), "attn_output": (width, head * sizes["heads"])}
    matrices |= {"ffn_gate": (ffn, width), "ffn_up": (ffn, width), "ffn_down": (width, ffn)}
    matrices |= {"inp_gate": (inputs, width), "proj": (width, inputs)}
    floats: Shapes = {f"{name}_norm.weight": (width,) for name in ("ffn", "post_attention", "post_ffw", "post")}
    floats |= {"attn_q_norm.weight": (head,), "layer_output_scale.weight": (1,)}
    if not _shares_cache(sizes, block):
        matrices |= dict.fromkeys(("attn_k", "attn_v"), (head * sizes["kv_heads"], width))
        floats["attn_k_norm.weight"] = (head,)
    return matrices, floats


def gemma_embeddings(sizes: dict[str, int]) -> tuple[Shapes, Shapes]:
    """The per-layer embeddings, and the float tensors that project the token embedding onto them."""
    all_inputs = sizes["blocks"] * sizes["block_inputs"]
    floats: Shapes = {"per_layer_model_proj.weight": (all_inputs, sizes["width"])}
    floats |= {"per_layer_proj_norm.weight": (sizes["block_inputs"],), "rope_freqs.weight": (sizes["head_size"],)}
    return {"per_layer_token_embd.weight": (sizes["vocabulary"], all_inputs)}, floats


def gemma_settings(sizes: dict[str, int]) -> Metadata:
    blocks, head = range(sizes["blocks"]), sizes["head_size"]
    counts = {"attention.shared_kv_layers": sizes["shared_blocks"], "attention.sliding_window": sizes["window"]}
    counts["embedding_length_per_layer_input"] = sizes["block_inputs"]
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        counts |= {key: 2 * head, f"{key}_swa": head}
    return {key: GGUFValue(value, GGUFValueType.UINT32) for key, value in counts.items()} | {
        "attention.sliding_window_pattern": GGUFValue(
            list(map(_has_window, blocks)), GGUFValueType.ARRAY, GGUFValueType.BOOL
        ),
        "feed_forward_length": GGUFValue([_ffn(sizes, x) for x in blocks], GGUFValueType.ARRAY, GGUFValueType.INT32),
        "final_logit_softcapping": GGUFValue(30.0, GGUFValueType.FLOAT32),
    }
