"""Reads of device memory that Triton cannot express, through inline PTX."""

import triton
import triton.language as tl

from triton_backend.runtime._launch import ON_GPU


@triton.constexpr_function
def _read_if(n_bits: int) -> str:
    return f"{{ .reg .pred p; setp.ne.u32 p, $2, 0; @p ld.global.u{n_bits} $0, [$1]; }}"


@triton.jit
def read_small(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """As uint32, and undefined outside the mask. Triton would pack small integers, only to unpack them."""
    if ON_GPU:
        code: tl.constexpr = _read_if(pointers.dtype.element_ty.primitive_bitwidth)
        return tl.inline_asm_elementwise(
            code, "=r,l,r", [pointers, tl.cast(mask, tl.int32)], tl.uint32, False, 1
        )
    else:
        return tl.load(pointers, mask).to(tl.uint32)
