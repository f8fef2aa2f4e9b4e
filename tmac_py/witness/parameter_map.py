"""Which stored tensors each of a transformers model's parameters is made of, by transformers' own rules."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from transformers import conversion_mapping, core_model_loading

Read = Callable[[str], torch.Tensor]


def _converted(model: Any, converter: Any, target: str, sources: list[tuple[str, str]], wanted: str, read: Read) -> Any:
    converter = copy.deepcopy(converter)
    for name, pattern in sources:
        converter.add_tensor(target, name, pattern, partial(read, name))
    result = converter.convert(target, model=model, config=model.config)[wanted]
    return result[0] if isinstance(result, list) else result


def parameter_makers(model: Any, stored: Iterable[str]) -> dict[str, Callable[[Read], torch.Tensor] | str]:
    """For each parameter that the checkpoint gives: its stored name, or how it is made of several, as experts are."""
    loading: Any = core_model_loading
    rules, wanted = conversion_mapping.get_model_conversion_mapping(model), model.state_dict()
    renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
    makers, gathered = dict[str, Any](), defaultdict(list)
    for name in sorted(stored, key=loading.dot_natural_key):
        target, pattern = loading.rename_source_key(name, renamings, converters, model.base_model_prefix, wanted)
        if target not in wanted and name in wanted:
            makers[name] = name
        elif pattern is None:
            makers[target] = name
        else:
            gathered[target].append((name, pattern))
    for target, sources in gathered.items():
        converter = next(rule for rule in converters if sources[0][1] in rule.source_patterns)
        first = converter.target_patterns[0]
        for name in (target.replace(first, other) for other in converter.target_patterns):
            makers[name] = partial(_converted, model, converter, target, sources, name)
    return makers
