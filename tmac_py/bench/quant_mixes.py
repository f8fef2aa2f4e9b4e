"""The types that llama-quantize gives a preset's matrices, without an importance matrix."""

MIXES = {"Q3_K_M": "Q3_K", "Q4_K_M": "Q4_K", "Q5_K_M": "Q5_K", "IQ4_XS": "IQ4_XS", "MXFP4_MOE": "Q8_0"}
"""Each mix, and the type of most of its matrices."""


def _gets_more_bits(block: int, blocks: int) -> bool:
    """The first and the last eighth, and every third between them."""
    return block < blocks // 8 or block >= 7 * blocks // 8 or (block - blocks // 8) % 3 == 2


def _exceptions(mix: str, block: int, sizes: dict[str, int]) -> dict[str, str]:
    """The matrices of this block that get another type, by their role."""
    blocks = sizes["blocks"]
    if mix == "Q3_K_M":
        early = {"attn_v": block < 2, "ffn_down": block < blocks // 16, "attn_output": False}
        return {role: "Q5_K" if is_early else "Q4_K" for role, is_early in early.items()}
    if mix == "IQ4_XS":
        raised = {"attn_v": sizes["heads"] >= 4 * sizes["kv_heads"], "ffn_down": block < blocks // 8}
        return {role: "Q5_K" for role in raised if raised[role]}
    counts = {"attn_v": blocks - sizes.get("shared_blocks", 0), "ffn_down": blocks}
    return {role: "Q6_K" for role, count in counts.items() if _gets_more_bits(block, count)}


def type_in_mix(mix: str, tensor: str, sizes: dict[str, int]) -> str:
    """`sizes` are a preset's."""
    if mix == "MXFP4_MOE":
        return "MXFP4" if "_exps." in tensor else MIXES[mix]
    if not tensor.startswith("blk."):
        return "Q6_K" if tensor == "output.weight" or sizes.get("tied") else MIXES[mix]
    _, block, role, _ = tensor.split(".")
    return _exceptions(mix, int(block), sizes).get(role.removesuffix("_exps").replace("qkv", "v"), MIXES[mix])
