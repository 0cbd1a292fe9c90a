"""Reads of device memory that Triton cannot express: with a cache policy, and straight into 32 bits."""

import triton
import triton.language as tl

from triton_backend.runtime._launch import ON_CARD


@triton.constexpr_function
def _code(hint: str, n_bits: int) -> str:
    policy = ""
    if "evict" in hint:
        a, _, b = hint.partition("@")
        hint, policy = a + ".L2::cache_hint", f".reg .b64 c; createpolicy.fractional.L2::{b}.b64 c, 1.0;"
    return f"""{{ .reg .pred p; .reg .b64 a; {policy} setp.ne.u32 p, $4, 0; mad.wide.u32 a, $2, $3, $1;
        @p ld.global{hint}.u{n_bits} $0, [a]{", c" if policy else ""}; }}"""


@triton.jit
def gather(array: tl.tensor, index: tl.tensor, stride: tl.tensor, mask: tl.tensor, HINT: tl.constexpr) -> tl.tensor:
    """`array[index * stride]`, unsigned. It is undefined where the mask is not set."""
    n_bits: tl.constexpr = array.dtype.element_ty.primitive_bitwidth
    kind: tl.constexpr = tl.uint64 if n_bits == 64 else tl.uint32
    if ON_CARD:
        operands = array, index, stride * (n_bits // 8), tl.cast(mask, tl.int32)
        constraints: tl.constexpr = "=l,l,r,r,r" if n_bits == 64 else "=r,l,r,r,r"
        return tl.inline_asm_elementwise(
            _code(HINT, n_bits), constraints, operands, tl.uint64 if n_bits == 64 else tl.uint32, False, 1
        )
    else:
        return tl.load(array + index.to(tl.int64) * stride, mask).to(kind)
