"""Laying a sheet's surfels out flat with their distances kept, and sampling an even grid of points from that.

Places and turns in a plane are complex numbers. Each surfel has a tangent plane of its own. Those are first turned to
agree with their neighbours', and then the surfels are placed and turned again alternately, "as rigidly as possible".
A piece that will not lie flat, such as a closed tube, is cut in two.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse.linalg
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ..kernels.bits import Mask
from ..kernels.threads import map_in_threads
from ..kernels.words import Indices

Doubles = NDArray[np.float64]
Complexes = NDArray[np.complex128]

_FEWEST_SURFELS = 12
_ROUNDS = 8
_SLACK = 1e-7  # makes each system solvable, and moves nothing
_MOST_STRAIN = 0.15
_MOST_FAULTY = 150  # surfels of one piece may be strained more, or lie on others: cutting for fewer only makes scraps
_BLENDED = 7  # surfels for each point of the grid


@dataclass(frozen=True, eq=False)
class Chart:
    """Some surfels laid out in a plane, in which z grows along the real axis as far as it can."""

    members: Indices
    places: Complexes
    positions: Doubles
    tangents: Complexes
    """(n, 3): at each surfel, the directions in space of the plane's real and imaginary axes."""

    def sample(self, step: float, spacing: float) -> tuple[Doubles, Indices]:
        """A grid of points `step` apart, NaN further than the surfels' `spacing` from all, and each one's nearest."""
        corner = complex(self.places.real.min(), self.places.imag.min()) - spacing * (1 + 1j)
        extent = (self.places - corner + spacing * (1 + 1j)) / step
        rows, columns = np.mgrid[: int(extent.real.max()) + 1, : int(extent.imag.max()) + 1]
        wanted = corner + step * (rows + 1j * columns)
        distances, near = scipy.spatial.KDTree(_pairs(self.places)).query(_pairs(wanted), _BLENDED)
        # Each nearby surfel says where its own tangent plane has the point.
        offsets = wanted[..., None] - self.places[near]
        guesses = self.positions[near] + (offsets.conj()[..., None] * self.tangents[near]).real
        agree = np.linalg.norm(guesses - guesses[..., :1, :], axis=-1) < spacing
        weights = agree * np.exp((distances[..., :1] ** 2 - distances**2) / spacing**2)
        points = (weights[..., None] * guesses).sum(axis=-2) / weights.sum(axis=-1, keepdims=True)
        points[distances[..., 0] > spacing] = np.nan
        return points, self.members[near[..., 0]]


def flatten(positions: Doubles, normals: Doubles, neighbours: Indices, spacing: float) -> list[Chart]:
    """Charts that cover the surfels between them. Normals point the same way across a sheet; -1 is no neighbour."""
    starts, ranks = np.nonzero(neighbours >= 0)
    links = scipy.sparse.csr_array((np.ones(len(starts)), (starts, neighbours[starts, ranks])), (len(positions),) * 2)
    links = links + links.T
    with threadpool_limits(1):  # on a busy machine, BLAS's threads make these small solves ten times slower
        return _charts(positions, normals, links, spacing, np.arange(len(positions)))


def _charts(
    positions: Doubles, normals: Doubles, links: scipy.sparse.csr_array, spacing: float, members: Indices
) -> list[Chart]:
    def of_piece(piece: Indices) -> list[Chart]:
        own_links = links[piece][:, piece]
        chart, faulty = _chart(piece, positions[piece], normals[piece], own_links, spacing)
        if faulty <= _MOST_FAULTY:
            return [chart]
        halves = _halves(chart.positions, own_links)
        return [chart for half in halves for chart in _charts(positions, normals, links, spacing, piece[half])]

    pieces = sorted(_connected(links, members), key=len, reverse=True)
    return [chart for charts in map_in_threads(of_piece, pieces) for chart in charts]


def _halves(positions: Doubles, links: scipy.sparse.csr_array) -> Iterator[Mask]:
    offsets = positions - positions.mean(axis=0)
    is_beyond = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1] > 0
    for half in is_beyond, ~is_beyond:
        with_seam = half | (links @ half > 0)  # so that the two overlap a little
        yield with_seam if with_seam.mean() < 0.9 else half


def _connected(links: scipy.sparse.csr_array, members: Indices) -> list[Indices]:
    _, pieces = scipy.sparse.csgraph.connected_components(links[members][:, members], directed=False)
    groups = np.split(members[np.argsort(pieces, kind="stable")], np.cumsum(np.bincount(pieces))[:-1])
    return [group for group in groups if len(group) >= _FEWEST_SURFELS]


def _chart(
    members: Indices, positions: Doubles, normals: Doubles, links: scipy.sparse.csr_array, spacing: float
) -> tuple[Chart, int]:
    """One connected piece laid flat, and at how many of its surfels that failed."""
    count, (starts, ends) = len(members), links.nonzero()
    first = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    tangents = first + 1j * np.cross(normals, first)
    # Each link, as the tangent planes at its two ends see it, at its true length.
    vectors = positions[ends] - positions[starts]
    lengths = np.linalg.norm(vectors, axis=1)
    here, there = (lengths * _unit(np.einsum("ij,ij->i", vectors, tangents[end])) for end in (starts, ends))

    def gathered(values: Complexes) -> Complexes:
        return np.bincount(starts, values.real, count) + 1j * np.bincount(starts, values.imag, count)

    def solver(couplings: Complexes | Doubles) -> scipy.sparse.linalg.SuperLU:
        diagonal = scipy.sparse.diags_array(np.bincount(starts, minlength=count) + _SLACK)
        matrix = diagonal - scipy.sparse.csr_array((couplings, (starts, ends)), (count, count))
        # SuperLU's defaults are for matrices that are denser, and not symmetric.
        settings = {"relax": 1, "panel_size": 1, "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        return scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", **settings)

    # The turns that agree best are the lowest eigenvector of this Laplacian, which inverse iteration finds.
    turning, turns = solver(_unit(there * here.conj())), (np.arange(count) == count // 2).astype(np.complex128)
    for _ in range(3):
        turns = _unit(turning.solve(turns))
    placing = solver(np.ones(len(starts)))
    for _ in range(_ROUNDS):
        wanted = (turns[starts] * here + turns[ends] * there) / 2
        places = placing.solve(_pairs(-gathered(wanted))) @ np.array([1, 1j])
        turns = _unit(gathered((places[ends] - places[starts]) * here.conj()))

    misses = np.abs(places[ends] - places[starts] - turns[starts] * here) ** 2
    strained = np.bincount(starts, misses, count) > _MOST_STRAIN**2 * np.bincount(starts, lengths**2, count)
    distances, near = scipy.spatial.KDTree(_pairs(places)).query(_pairs(places), 3)
    covered = (np.linalg.norm(positions[near] - positions[:, None], axis=-1) > distances + spacing).any(axis=1)

    slopes = np.linalg.lstsq(np.column_stack([_pairs(places), np.ones(count)]), positions[:, 0])[0]
    upright = _unit(np.array(complex(slopes[0], -slopes[1])))
    chart = Chart(members, places * upright, positions, tangents * (turns * upright)[:, None])
    return chart, int(np.count_nonzero(strained | covered))


def _pairs(numbers: Complexes) -> Doubles:
    return np.stack([numbers.real, numbers.imag], axis=-1)


def _unit(numbers: Complexes) -> Complexes:
    """Of 0 too, for which it gives 1."""
    sizes = abs(numbers)
    return np.asarray(np.divide(numbers, sizes, out=np.ones_like(numbers), where=sizes > 0))
