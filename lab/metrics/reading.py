"""What the three terms say about a prediction."""

from itertools import permutations

from ..kernels.bits import BitMask
from .composite import Score, feature_f1
from .prepared import PreparedLabel
from .settings import MetricSettings

# Real predictions get about 0.86, 0.56 and 0.25 to 0.38. The first two are low when clearly under that; TopoScore is
# where real predictions lose most, so it is low until it leaves their range.
_LOW_SURFACE_DICE, _LOW_VOI_SCORE, _LOW_TOPO_SCORE = 0.81, 0.51, 0.38
_FAR_BETTER = 0.2

FEATURES = ("components", "tunnels", "cavities")


def limiting_factor(mean: Score, settings: MetricSettings) -> str:
    """One line on what limits the score, and where to look."""
    low_surface, low_voi = mean.surface_dice < _LOW_SURFACE_DICE, mean.voi_score < _LOW_VOI_SCORE
    low_topo = mean.topo_score < _LOW_TOPO_SCORE
    if low_surface and low_voi and low_topo:
        return "All three terms are low: check the axes and the encoding, then the data, then the model, not post-processing."
    if low_topo and not low_surface:
        return (
            f"TopoScore limits it: the sheets are in the right place but in pieces, holed or bridged{_worst(mean, settings)}. "
            "Try --strategy default, other continuity and repair operations, or a topological loss."
        )
    if low_surface and not low_voi:
        return (
            "SurfaceDice limits it: the sheets are found, but their boundary is shifted or too thick. "
            "Look at the threshold, thinning, or a boundary loss."
        )
    if low_voi:
        return (
            f"VoiScore limits it: whole regions are missed, added or joined (split {mean.voi_split:.2f}, merge "
            f"{mean.voi_merge:.2f} bits). Look at the threshold, and at recall in training."
        )
    if mean.score == 1:
        return "Nothing limits it: the prediction matches the label."
    return (
        f"No term is low{_worst(mean, settings)}: what remains is cheapest to win by post-processing, so run a sweep."
    )


def _worst(mean: Score, settings: MetricSettings) -> str:
    present = [
        (feature_f1(counts), k, counts) for k, counts in zip(settings.dims, mean.counts, strict=True) if any(counts)
    ]
    if not present or min(present)[0] == 1:
        return ""
    _, dimension, (matched, predicted, label) = min(present)
    return f" ({FEATURES[dimension]}: {predicted:,} predicted, {label:,} in the labels, {matched:,} matched)"


def better_axis_order(label: PreparedLabel, mask: BitMask, surface_dice: float) -> tuple[tuple[int, ...], float] | None:
    """A transposition of the prediction that fits the label far better, and its SurfaceDice. Cubes hide such a swap."""
    if surface_dice > 1 - 1.25 * _FAR_BETTER:
        return None
    voxels = mask.unpack()
    fits = [
        (order, label.surface_dice(label.visible(BitMask.pack(voxels.transpose(order)))))
        for order in list(permutations(range(3)))[1:]
        if voxels.transpose(order).shape == voxels.shape
    ]
    return max((fit for fit in fits if fit[1] > surface_dice + _FAR_BETTER), key=lambda fit: fit[1], default=None)
