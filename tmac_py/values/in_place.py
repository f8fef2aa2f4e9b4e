"""The types of over 4 bits that a generated function multiplies by one token, as they lie in the file."""

from dataclasses import dataclass

ROWS_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class InPlaceKernel:
    type_name: str
    block_cols: int

    def __str__(self) -> str:
        return f"in_place_{self.type_name.lower()}"


_F16 = InPlaceKernel("F16", 32)
IN_PLACE_KERNELS = {
    "x86_64": (InPlaceKernel("Q5_K", 256), InPlaceKernel("Q6_K", 256), InPlaceKernel("Q8_0", 32), _F16),
    "aarch64": (_F16,),  # there ggml repacks the others for kernels of its own
}
