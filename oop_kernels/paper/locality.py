"""The field that the paper's kernels climb: the likelihood, on the colours found around each seed."""

from typing import NamedTuple

import numpy as np
from numba import float32 as f32
from numba import uint32 as u32

from oop_kernels.jit import kernel
from oop_kernels.paper.channels import STRIDE
from oop_kernels.paper.colours import MAX_COLOURS, Palette
from oop_kernels.search import REORDER, register_field


class ColourField(NamedTuple):
    cells: np.ndarray  # (h + 2, w + 2) uint16: the likelihood's byte, then the colour's; 0 around the edge
    likeness: np.ndarray
    share: np.ndarray
    p: np.ndarray
    locality_size: int = 3 * MAX_COLOURS

P = dict(region=1.7, n=12, mode=0, outer=3, prior=.5, power=1, floor=0, smooth=5., gain=1)

def colour_field(likelihood: np.ndarray, palette: Palette) -> ColourField:
    from oop_kernels.paper.colours import _distances
    cells = (likelihood.clip(0, 1) * 255 + 0.5).astype(np.uint16) << 8 | palette.indices
    return ColourField(np.pad(cells, 1), np.exp(-(_distances(palette.colours,palette.colours)/P['smooth'])**2).astype(np.float32), (np.bincount(palette.indices.ravel(),minlength=len(palette.colours))/palette.indices.size).astype(np.float32), np.array(list(P.values()), np.float32))


@kernel(fastmath=REORDER, _nrt=False, forceinline=True)
def _cell(cells: np.ndarray, x: np.float32, y: np.float32) -> int:
    height, width = cells.shape
    column = min(max(x * f32(1 / STRIDE) + f32(1), f32(0)), f32(width - 1))
    row = min(max(y * f32(1 / STRIDE) + f32(1), f32(0)), f32(height - 1))
    return cells.flat[u32(np.int32(row) * np.int32(width) + np.int32(column))]


@kernel(fastmath=REORDER, _nrt=False)
def _hist(field, seeds, row, region, n, out):
    H,W=field.cells.shape
    out[:]=0
    hw,hh=np.sqrt(3*seeds[row,2])*region,np.sqrt(3*seeds[row,4])*region
    x0,x1,y0,y1=max(seeds[row,0]-hw,0),min(seeds[row,0]+hw,(W-2)*2),max(seeds[row,1]-hh,0),min(seeds[row,1]+hh,(H-2)*2)
    for j in range(n):
        for i in range(n):
            out[_cell(field.cells,f32(x0+(x1-x0)*(i+.5)/n),f32(y0+(y1-y0)*(j+.5)/n))&255]+=1/(n*n)

@kernel(fastmath=REORDER, _nrt=False, forceinline=True)
def _locate(field: ColourField, seeds: np.ndarray, row: int, locality: np.ndarray) -> None:
    p=field.p
    K=len(field.share)
    a,b=locality[256:256+K],locality[512:512+K]
    _hist(field,seeds,row,p[0],int(p[1]),a)
    if p[2]==0:
        for c in range(K): locality[c]=1 if a[c]>0 else p[6]
        return
    _hist(field,seeds,row,p[3],int(p[1]),b)
    for c in range(K):
        x=y=f32(0)
        for d in range(K):
            x+=field.likeness[c,d]*a[d]; y+=field.likeness[c,d]*((f32(1)-p[4])*b[d]+p[4]*field.share[d])
        r=x/(y+1e-4)
        locality[c]=p[6]+(min(r*p[8],1) if p[2]==1 else r/(r+p[8]))**p[5]


@kernel(fastmath=REORDER, _nrt=False, forceinline=True)
def _weigh(field: ColourField, locality: np.ndarray, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> None:
    for i in range(len(xs)):
        cell = _cell(field.cells, xs[i], ys[i])
        weights[i] = f32(cell >> 8) * locality[cell & 255]


register_field(ColourField, locate=_locate, weigh=_weigh)
