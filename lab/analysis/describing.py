"""Describing one case."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..kernels.bits import BitMask, Probabilities
from ..kernels.components import label as find_components
from ..kernels.flooding import watershed
from ..kernels.histograms import Tally
from ..kernels.topology import Topology
from ..metrics.scorer import PreparedLabel
from ..morphology.features import NOTICED, SURE, kind_of, prediction_measures
from ..sheets.tunnels import add_apart
from ..strategy.catalogue import named_strategy
from ..strategy.evaluate import Evaluator
from .description import HISTOGRAM_BINS, MIDDLE, THRESHOLDS, Calibration, CaseAnalysis, Cut, Picture, Region, Repaired

_CELL = 8  # one byte of a packed row
_REGION_CELLS = 4  # gudhi takes a second on a box twice as wide
_DIAGRAM_POINTS = 200
_PICTURE_PIXELS = 160


def describe_case(evaluator: Evaluator) -> CaseAnalysis:
    case, probabilities = evaluator.case, evaluator.cache.probabilities()
    scorer = evaluator.scorer if case.label else None

    cuts: list[Cut] = []
    for threshold in THRESHOLDS:
        mask = BitMask.above(probabilities, threshold)
        cuts.append(Cut(threshold, mask.count() / mask.size, *Topology(mask).betti, scorer(mask) if scorer else None))
    middle, predicted = cuts[MIDDLE], BitMask.above(probabilities, 0.5)
    topology = {"components": middle.components, "tunnels": middle.tunnels, "cavities": middle.cavities}
    sheets = evaluator.cache.run(named_strategy("default")).mask
    topology["contacts"] = count_contacts(predicted, sheets, probabilities)

    tally, confident = Tally.of(probabilities), BitMask.above(probabilities, SURE)
    ambiguous = BitMask.above(probabilities, NOTICED) - confident
    kind = kind_of(tally)
    region = most_ambiguous_region(probabilities, ambiguous) if kind == "probabilities" and ambiguous.any() else None
    z = region.corner[0] + region.shape[0] // 2 if region else len(probabilities) // 2
    return CaseAnalysis(
        id=case.id,
        shape=confident.shape,
        kind=kind,
        measures=prediction_measures(tally, predicted) | topology,
        histogram=tuple((tally.binned(HISTOGRAM_BINS).counts / confident.size).tolist()),
        confident=confident.count() / confident.size,
        ambiguous=ambiguous.count() / confident.size,
        cuts=tuple(cuts),
        default=Repaired(*Topology(sheets).betti, scorer(sheets) if scorer else None),
        picture=_picture(probabilities, confident, ambiguous, z),
        region=region,
        calibration=_calibration(probabilities, scorer.label) if scorer else None,
    )


def count_contacts(mask: BitMask, sheets: BitMask, probabilities: Probabilities) -> int:
    """In how many places `mask` joins two components of `sheets`: where they meet, as they grow through it."""
    grown = watershed(sheets, probabilities, mask)
    return find_components(mask - add_apart(grown, mask - grown), 26).count


def most_ambiguous_region(probabilities: Probabilities, ambiguous: BitMask) -> Region:
    """The box with most ambiguous voxels, among those whose corners lie on a coarse grid."""
    counts = np.bitwise_count(ambiguous.words.view(np.uint8))[:, :, : -(-ambiguous.width // _CELL)]
    for axis in (0, 1):
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], _CELL), axis=axis, dtype=np.int32)
    for axis in range(3):
        counts = sliding_window_view(counts, min(_REGION_CELLS, counts.shape[axis]), axis=axis).sum(axis=-1)
    z, y, x = (_CELL * int(cell) for cell in np.unravel_index(counts.argmax(), counts.shape))
    side = _CELL * _REGION_CELLS
    box = probabilities[z : z + side, y : y + side, x : x + side]
    depth, height, width = box.shape
    return Region((z, y, x), (depth, height, width), int(counts.max()) / box.size, persistence_diagram(box))


def persistence_diagram(probabilities: Probabilities) -> tuple[Probabilities, ...]:
    """Of the masks p > t, with face-connected foreground as in the score. Empty where gudhi is not installed."""
    try:
        from gudhi import CubicalComplex
    except ImportError:
        return ()

    cubes = CubicalComplex(vertices=-probabilities.astype(np.float64))  # gudhi adds low values first
    cubes.compute_persistence(homology_coeff_field=2)
    diagram = []
    for dimension in range(3):
        points = np.maximum(-cubes.persistence_intervals_in_dimension(dimension).reshape(-1, 2), 0)
        longest = np.argsort(points[:, 1] - points[:, 0], kind="stable")[:_DIAGRAM_POINTS]
        diagram.append(points[longest].astype(np.float32))
    return tuple(diagram)


def _picture(probabilities: Probabilities, confident: BitMask, ambiguous: BitMask, z: int) -> Picture:
    step = -(-max(probabilities.shape[1:]) // _PICTURE_PIXELS)
    columns = (
        BitMask(mask.words[:, ::step].copy(), mask.width).unpack()[:, :, ::step] for mask in (confident, ambiguous)
    )
    shares = [probabilities[z, ::step, ::step], *(voxels.mean(axis=0, dtype=np.float32) for voxels in columns)]
    plane, sure, unsure = (np.rint(255 * share).astype(np.uint8) for share in shares)
    return Picture(z, plane, sure, unsure, step)


def _calibration(probabilities: Probabilities, label: PreparedLabel) -> Calibration:
    scored, surface = (Tally.of(probabilities, mask).binned(HISTOGRAM_BINS) for mask in (label.scored, label.surface))
    observed = surface.counts / np.maximum(scored.counts, 1)
    return Calibration(tuple(scored.counts.tolist()), tuple(scored.values.tolist()), tuple(observed.tolist()))


def pooled(calibrations: list[Calibration]) -> Calibration:
    voxels, predicted, observed = np.array([(c.voxels, c.predicted, c.observed) for c in calibrations]).swapaxes(0, 1)
    total = voxels.sum(axis=0)
    means = ((voxels * shares).sum(axis=0) / np.maximum(total, 1) for shares in (predicted, observed))
    return Calibration(tuple(map(int, total)), *(tuple(mean.tolist()) for mean in means))
