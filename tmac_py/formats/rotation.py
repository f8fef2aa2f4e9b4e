"""A rotation as the `prism.hadamard` keys of a GGUF, whose modules are the names of tensors."""

from itertools import accumulate

from gguf import GGUFValue, GGUFValueType

from tmac_py.base.errors import InputError
from tmac_py.formats.container import Container, Metadata
from tmac_py.values.rotation import Rotation

_PREFIX = "prism.hadamard."


def is_rotated(metadata: Metadata) -> bool:
    return any(key.startswith(_PREFIX) for key in metadata)


def rotation_metadata(rotation: Rotation) -> Metadata:
    def numbers(values: list[int]) -> GGUFValue:
        return GGUFValue(values, GGUFValueType.ARRAY, GGUFValueType.INT32)

    values = {
        "version": GGUFValue(1, GGUFValueType.UINT32),
        "block_size": GGUFValue(rotation.block_size, GGUFValueType.UINT32),
        "transform": GGUFValue("normalized-sylvester-walsh-hadamard", GGUFValueType.STRING),
        "axis": GGUFValue("input-last-dimension", GGUFValueType.STRING),
        "sign_mode": GGUFValue("explicit", GGUFValueType.STRING),
        "sign_widths": numbers(list(rotation.signs)),
        "sign_values": numbers([sign for signs in rotation.signs.values() for sign in signs]),
        "weight_names": GGUFValue(sorted(rotation.modules), GGUFValueType.ARRAY, GGUFValueType.STRING),
    }
    return {_PREFIX + key: value for key, value in values.items()}


def rotation_in(container: Container) -> Rotation | None:
    """Only of the kind that tmac writes."""
    if not is_rotated(container.metadata):
        return None
    widths, values, names, inverted = (
        container.get(_PREFIX + key, [])
        for key in ("sign_widths", "sign_values", "weight_names", "inverse_weight_names")
    )
    if inverted or not widths or container.get(f"{_PREFIX}version") != 1:
        raise InputError(f"{container.path} is rotated in a way that only llama.cpp applies", "Use `tmac run`")
    signs = {width: tuple(values[end - width : end]) for width, end in zip(widths, accumulate(widths), strict=True)}
    return Rotation(container.get(f"{_PREFIX}block_size"), signs, frozenset(name.decode() for name in names))
