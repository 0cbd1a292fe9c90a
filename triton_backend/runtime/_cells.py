"""32-bit cells that belong to one program, with atomic updates.

On a GPU they are shared memory, which Triton reaches only through inline PTX, and `cells` is their address.
The interpreter cannot run PTX. It runs one program at a time, so there `cells` points into an ordinary array.
Every tensor given to these functions must have at least one element a thread, or updates would be repeated.
"""

import torch
import triton
import triton.language as tl

from triton_backend.runtime._launch import INTERPRETED, ON_GPU, TRITON_SCRATCH_BYTES

_CELL_STEP = tl.constexpr(1 if INTERPRETED else 4)
_FIRST_BYTE = tl.constexpr(TRITON_SCRATCH_BYTES)
_ADD = tl.constexpr("atom.shared.add.u32 $0, [$1], $2;")
_ADD_IF = tl.constexpr("{ .reg .pred p; setp.ne.u32 p, $3, 0; @p atom.shared.add.u32 $0, [$1], $2; }")
_TAKE_IF = tl.constexpr("{ .reg .pred p; setp.ne.u32 p, $2, 0; @p atom.shared.exch.b32 $0, [$1], 0; }")


def stand_in(n_cells: int) -> torch.Tensor | None:
    """What `open_few` and `open_many` take."""
    return torch.empty(n_cells, dtype=torch.uint32) if INTERPRETED else None


@triton.constexpr_function
def _declaration(n_cells: int) -> str:
    return f"{{ .shared .align 16 .b32 few[{n_cells}]; mov.u32 $0, few; }}"


@triton.jit
def _ptx(code: tl.constexpr, constraints: tl.constexpr, operands: tl.tuple) -> tl.tensor:
    return tl.inline_asm_elementwise(code, constraints, operands, dtype=tl.uint32, is_pure=False, pack=1)


@triton.jit
def open_few(array: tl.tensor, N_CELLS: tl.constexpr) -> tl.tensor:
    """Cells that are declared on the spot: with Triton's own scratch, at most 48 KiB."""
    if ON_GPU:
        return _ptx(_declaration(N_CELLS), "=r,r", [tl.program_id(0)]).to(tl.int32)
    else:
        return array


@triton.jit
def open_many(array: tl.tensor) -> tl.tensor:
    """The cells that `Launch.shared_bytes` reserves."""
    if ON_GPU:
        address = _ptx("mov.u32 $0, global_smem;", "=r,r", [tl.program_id(0)]).to(tl.int32)
        if address < 0:  # never; but Triton declares `global_smem` only if some warps add up their values
            address = tl.sum(tl.arange(0, 64) + address)
        return address + _FIRST_BYTE
    else:
        return array


@triton.jit
def in_row(cells: tl.tensor, rows: tl.tensor, BYTE: tl.constexpr) -> tl.tensor:
    """The cells that lie 32 times a byte of `rows` further on. A dot product takes just one instruction."""
    if ON_GPU:
        stride = tl.full(rows.shape, 128 << 8 * BYTE, tl.uint32)
        return _ptx("dp4a.u32.u32 $0, $1, $2, $3;", "=r,r,r,r", [rows, stride, cells]).to(tl.int32)
    else:
        return cells + (rows >> 8 * BYTE & 255).to(tl.int32) * 32


@triton.jit
def at(cells: tl.tensor, index: tl.tensor) -> tl.tensor:
    return cells + index * _CELL_STEP


@triton.jit
def sync_warp() -> None:
    """No read or write moves across this."""
    if ON_GPU:
        _ptx("bar.warp.sync -1;", "=r,r", [tl.program_id(0)])


@triton.jit
def add(cells: tl.tensor, index: tl.tensor, values: tl.tensor) -> tl.tensor:
    """Return what each cell held before."""
    if ON_GPU:
        return _ptx(_ADD, "=r,r,r", [cells + index * 4, values])
    else:
        return tl.atomic_add(cells + index, values)


@triton.jit
def add_where(cells: tl.tensor, index: tl.tensor, values: tl.tensor, mask: tl.tensor) -> tl.tensor:
    if ON_GPU:
        return _ptx(_ADD_IF, "=r,r,r,r", [cells + index * 4, values, mask.to(tl.int32)])
    else:
        return tl.atomic_add(cells + index, values, mask=mask)


@triton.jit
def take(cells: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Empty the cells where the mask is set, and there return what they held."""
    if ON_GPU:
        return _ptx(_TAKE_IF, "=r,r,r", [cells + index * 4, mask.to(tl.int32)])
    else:
        return tl.atomic_xchg(cells + index, tl.zeros(index.shape, tl.uint32), mask=mask)


@triton.jit
def read(cells: tl.tensor, index: tl.tensor) -> tl.tensor:
    if ON_GPU:
        return _ptx("ld.shared.b32 $0, [$1];", "=r,r", [cells + index * 4])
    else:
        return tl.load(cells + index)


@triton.jit
def write(cells: tl.tensor, index: tl.tensor, values: tl.tensor) -> None:
    if ON_GPU:
        _ptx("st.shared.b32 [$1], $2;", "=r,r,r", [cells + index * 4, values])
    else:
        tl.store(cells + index, values)


@triton.jit
def read_four(cells: tl.tensor, index: tl.tensor) -> tl.tuple:
    """The cells from `index` on, which is a multiple of 4."""
    if ON_GPU:
        code: tl.constexpr = "ld.shared.v4.b32 {$0, $1, $2, $3}, [$4];"
        return tl.inline_asm_elementwise(
            code, "=r,=r,=r,=r,r", [cells + index * 4], (tl.uint32, tl.uint32, tl.uint32, tl.uint32), False, 1
        )
    else:
        return read(cells, index), read(cells, index + 1), read(cells, index + 2), read(cells, index + 3)


@triton.jit
def write_four(cells: tl.tensor, index: tl.tensor, values: tl.tuple) -> None:
    if ON_GPU:
        operands = cells + index * 4, values[0], values[1], values[2], values[3]
        _ptx("st.shared.v4.b32 [$1], {$2, $3, $4, $5};", "=r,r,r,r,r,r", operands)
    else:
        for offset in tl.static_range(4):
            write(cells, index + offset, values[offset])


@triton.jit
def empty(cells: tl.tensor, N_CELLS: tl.constexpr, N_THREADS: tl.constexpr) -> None:
    tl.static_assert(N_CELLS % (4 * N_THREADS) == 0)
    zeros = tl.zeros([N_THREADS], tl.uint32)
    for first in tl.static_range(0, N_CELLS, 4 * N_THREADS):
        write_four(cells, first + tl.arange(0, N_THREADS) * 4, (zeros, zeros, zeros, zeros))
