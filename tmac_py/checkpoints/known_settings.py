"""The keys of a quantization config that tmac applies, or knows to be harmless. Any other that is set is refused."""

from collections.abc import Callable, Mapping
from typing import Any

from tmac_py.base.errors import InputError

_APPLIED = """
    bits w_bit group_size q_group_size sym zero_point format checkpoint_format is_marlin_format method quant_method
    packing_format backend version provider linear_class use_rms_norm modules_to_not_convert tmac_version
    model_file_base_name
"""
_SHOWN_BY_THE_TENSORS = """
    desc_act lm_head pack_dtype scale_dtype block_name_to_quantize to_quant_block_names quant_block_list
    modules_in_block_to_quantize modules_to_quantize supported_types fp_layers ignore ignore_layers targets num_bits
    symmetric strategy actorder zp_dtype quantization_status sparsity_config global_compression_ratio quantization_mode
    rms_norm_eps load_in_4bit _load_in_4bit bnb_4bit_quant_type bnb_4bit_quant_storage bnb_4bit_use_double_quant
    llm_int8_skip_modules
"""
_OF_CALIBRATION = """
    damp_percent damp_auto_increment static_groups true_sequential act_group_aware mse gptaq v2 v2_alpha dataset
    tokenizer batch_size pad_token_id model_seqlen module_name_preceding_first_block cache_block_outputs
    model_name_or_path amp iters lr minmax_lr nsamples n_samples seqlen train_bs gradient_accumulate_steps
    low_gpu_mem_usage low_cpu_mem_usage enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input
    use_quant_input enable_alg_ext enable_torch_compile disable_opt_rtn model_free autoround_version observer
    observer_kwargs
"""
_OF_OTHER_RUNTIMES = """
    use_cuda_fp16 use_exllama disable_exllama exllama_config max_input_length do_fuse fuse_max_seq_len modules_to_fuse
    bnb_4bit_compute_dtype llm_int8_threshold llm_int8_has_fp16_weight llm_int8_enable_fp32_cpu_offload
"""
# These count only if act_bits, static_kv_dtype or static_attention_dtype turns their feature on, which is refused.
_IDLE = "act_data_type act_group_size act_sym act_dynamic static_kv_granularity static_attention_granularity"
_HARMLESS = frozenset(f"{_APPLIED} {_SHOWN_BY_THE_TENSORS} {_OF_CALIBRATION} {_OF_OTHER_RUNTIMES} {_IDLE}".split())


def _is_folded(transforms: Any) -> bool:
    """Whether llm-compressor's rotations are all in the weights already, and none is left to apply to activations."""
    try:
        places = [place for group in transforms["config_groups"].values() for place in group["apply"]]
        return all(place["location"] in ("weight_input", "weight_output") for place in places)
    except (LookupError, TypeError, AttributeError):
        return False


_HARMLESS_IF: dict[str, Callable[[Any], bool]] = {
    "data_type": lambda value: str(value).removeprefix("opt_").removeprefix("rtn_") in ("int", "int_sym", "int_asym"),
    "act_bits": lambda value: value in (16, 32),
    "type": lambda value: value == "int",
    "transform_config": _is_folded,
    "mode": lambda value: value == "affine",
}
_BY_MODULE = ("dynamic", "extra_config", "config_groups")


def _refusal(key: str, value: object) -> InputError:
    return InputError(
        f"Unsupported checkpoint: its quantization config sets {key} to {str(value)[:80]}, which may change what the "
        "model computes, and which tmac does not apply",
        f"Use a release without it. If you know that {key} is harmless, delete it from the config files",
    )


def check_known(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if not value or key in _HARMLESS or (key in _HARMLESS_IF and _HARMLESS_IF[key](value)):
            continue
        if key == "meta":  # free-form notes, but GPTQModel has also kept this one there
            check_known({"rotation": value.get("rotation")} if isinstance(value, dict) else {})
        elif key in _BY_MODULE and isinstance(value, dict):
            for own in value.values():
                check_known(own if isinstance(own, dict) else {})
        elif key == "weights" and isinstance(value, dict):
            check_known(value)
        elif "." in key:  # MLX keeps each module's own settings at the top
            check_known(value if isinstance(value, dict) else {})
        else:
            raise _refusal(key, value)
