"""Points in float16 for the tensor cores, and what their rounding can hide.

A point p has the code p' = (p - origin) * scale + e. For any t in (0, 1), two points' true squared
distance, scaled, is within t D + 2 (1 + 1/t) (|e1|^2 + |e2|^2) of their codes' squared distance D.
A scan finds D from lengths and a product. Each addition on a tensor core loses less than 2^-22 of
the largest partial sum, and the bits that then hold a centre's number lose a known share more.
Both come to a multiple of |p1'|^2 + |p2'|^2. So each point has a slack of its own, and

    (1 - t) (D - slack1 - slack2)  <=  true  <=  (1 + t) (D + slack1 + slack2).

A sketch is a code's image under a map that lengthens nothing. It gives only the lower bound.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

#: The t of codes and of sketches.
TOLERANCE, SKETCH_TOLERANCE = tl.constexpr(2.0**-11), tl.constexpr(2.0**-6)
#: More than (1 + t) / (1 - t), with room for the rounding of float64 distances themselves.
WIDENING = tl.constexpr(1 + 3 * 2.0**-11)
SKETCH_COLUMNS = 128
#: Covers squares that underflow, here or in float64.
_LEAST_SLACK = tl.constexpr(2.0**-40)
_LARGEST_HALF = tl.constexpr(65504.0)


class Codes(NamedTuple):
    #: Padded with zeros to `width_for` the columns.
    values: torch.Tensor
    squares: torch.Tensor
    slacks: torch.Tensor


class View(NamedTuple):
    origin: torch.Tensor
    #: One power of two.
    scale: torch.Tensor
    #: How many of a score's last bits give way to a centre's number.
    number_bits: int

    def rounding(self, width: int) -> float:
        """What a scan of codes this wide can lose, for each unit of their squared lengths."""
        return (2 * width + 64 + 2**self.number_bits) * 2.0**-22


def width_for(columns: int) -> int:
    return max(16, triton.next_power_of_2(columns)) if columns <= 128 else columns + -columns % 64


def encoded(rows: torch.Tensor, factors: torch.Tensor | None, view: View) -> Codes:
    (count, columns), width = rows.shape, width_for(rows.shape[1])
    codes, step = _blank(rows, width), min(128, width & -width)
    tile = 2048 // step
    _encode[(triton.cdiv(count, tile),)](
        rows, factors, view.origin, view.scale, *codes, count, columns, width,
        view.rounding(width), tile, step, enable_fp_fusion=False,
    )  # fmt: skip
    return codes


def sketched(codes: Codes, basis: torch.Tensor, view: View) -> Codes:
    (count, width), sketches = codes.values.shape, _blank(codes.values, SKETCH_COLUMNS)
    _sketch[(triton.cdiv(count, 64),)](
        *codes, basis, *sketches, count, width, SKETCH_COLUMNS * (width * 2.0**-22) ** 2,
        view.rounding(SKETCH_COLUMNS), 64, SKETCH_COLUMNS, 64,
    )  # fmt: skip
    return sketches


def leading_directions(codes: Codes) -> tuple[torch.Tensor, float]:
    """A basis for sketches, [direction, column], and the share of the scatter that it holds."""
    points = codes.values[:: len(codes.values) // 4096 + 1].double()
    points -= points.mean(dim=0)
    basis = points[torch.arange(SKETCH_COLUMNS, device=points.device) % len(points)]
    ridge = torch.eye(SKETCH_COLUMNS, dtype=torch.float64, device=points.device) * 1e-12
    for _ in range(2):
        basis = basis @ points.T @ points
        products = basis @ basis.T
        factor = torch.linalg.cholesky_ex(products + ridge * products.trace()).L
        basis = torch.linalg.solve_triangular(factor, basis, upper=False)
    # However poor that was, Gershgorin's bound caps its norm, with room for the rounding to come.
    basis = basis.nan_to_num(0, 0, 0).clamp(-1, 1)
    basis *= (1 - 2.0**-7) / (basis @ basis.T).abs().sum(dim=1).max().clamp(min=1).sqrt()
    share = (points @ basis.T).square().sum() / points.square().sum()
    return basis.half().contiguous(), float(share)


def _blank(like: torch.Tensor, width: int) -> Codes:
    squares, slacks = (like.new_empty(len(like), dtype=torch.float32) for _ in range(2))
    return Codes(like.new_empty((len(like), width), dtype=torch.float16), squares, slacks)


@triton.jit
def _rounded(points: tl.tensor) -> tl.tensor:
    """What float16 cannot reach is cut short, which counts as error like any other."""
    return tl.minimum(tl.maximum(points, -_LARGEST_HALF), _LARGEST_HALF).to(tl.float16)


@triton.jit(do_not_specialize=["count"])
def _encode(
    rows: tl.tensor, factors: tl.tensor, origin: tl.tensor, scale: tl.tensor,
    values: tl.tensor, squares: tl.tensor, slacks: tl.tensor,
    count: tl.tensor, columns: tl.tensor, width: tl.tensor, rounding: tl.tensor,
    TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    present = row < count
    square, error = tl.zeros((TILE, STEP), tl.float32), tl.zeros((TILE, STEP), tl.float32)
    for first in range(0, width, STEP):
        column = first + tl.arange(0, STEP)
        inside = present[:, None] & (column < columns)
        points = tl.load(rows + row[:, None] * columns + column, inside, 0).to(tl.float64)
        if factors is not None:
            points *= tl.load(factors + row, present, 0)[:, None]
        points -= tl.load(origin + column, column < columns, 0)
        seen = (points * tl.load(scale)).to(tl.float32)
        code = _rounded(seen)
        tl.store(values + row[:, None] * width + column, code, present[:, None])
        kept = code.to(tl.float32)
        square += kept * kept
        error += (seen - kept) * (seen - kept)
    total = tl.sum(square, 1)
    slack = rounding * total + 3 / TOLERANCE * tl.sum(error, 1) + _LEAST_SLACK
    tl.store(squares + row, total, present)
    tl.store(slacks + row, slack, present)


@triton.jit(do_not_specialize=["count"])
def _sketch(
    codes: tl.tensor, code_squares: tl.tensor, code_slacks: tl.tensor, basis: tl.tensor,
    values: tl.tensor, squares: tl.tensor, slacks: tl.tensor,
    count: tl.tensor, width: tl.tensor, drift: tl.tensor, rounding: tl.tensor,
    TILE: tl.constexpr, DIRECTIONS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """`drift` bounds the products' squared error, for each unit of a code's squared length."""
    row = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    present, direction = row < count, tl.arange(0, DIRECTIONS)
    seen = tl.zeros((TILE, DIRECTIONS), tl.float32)
    for first in range(0, width, STEP):
        column = first + tl.arange(0, STEP)
        part = tl.load(codes + row[:, None] * width + column, present[:, None], 0)
        seen = tl.dot(part, tl.load(basis + direction * width + column[:, None]), seen)
    code = _rounded(seen)
    tl.store(values + row[:, None] * DIRECTIONS + direction, code, present[:, None])
    kept = code.to(tl.float32)
    total, error = tl.sum(kept * kept, 1), tl.sum((seen - kept) * (seen - kept), 1)
    error = 2 * (error + drift * tl.load(code_squares + row, present, 0))
    slack = rounding * total + 3 / SKETCH_TOLERANCE * error
    tl.store(squares + row, total, present)
    tl.store(slacks + row, slack + 2 * tl.load(code_slacks + row, present, 0), present)
