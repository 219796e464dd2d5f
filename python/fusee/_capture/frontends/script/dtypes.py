"""TorchScript writes a dtype as an integer. These are the numbers."""

import torch

# The numbers of c10::ScalarType, which are fixed by the files that hold them.
CODES = {
    torch.uint8: 0,
    torch.int8: 1,
    torch.int16: 2,
    torch.int32: 3,
    torch.int64: 4,
    torch.float16: 5,
    torch.float32: 6,
    torch.float64: 7,
    torch.complex64: 9,
    torch.complex128: 10,
    torch.bool: 11,
    torch.bfloat16: 15,
    torch.uint16: 27,
    torch.uint32: 28,
    torch.uint64: 29,
}
# Those that get a variant where a dtype is an argument.
COMMON_DTYPES = [x for x, code in CODES.items() if not x.is_complex and code < CODES[torch.uint16]]
_DTYPES = {code: dtype for dtype, code in CODES.items()}


class Code(int):
    """An integer that is known to stand for a dtype."""

    @staticmethod
    def of(dtype: torch.dtype) -> "Code":
        return Code(CODES[dtype])


def dtype_of(code: int) -> torch.dtype:
    if code not in _DTYPES:
        raise TypeError(f"{code} is not the number of a dtype that Fusee has")
    return _DTYPES[code]
