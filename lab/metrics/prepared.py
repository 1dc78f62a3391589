"""A label with everything worked out that does not depend on the prediction."""

from collections.abc import Iterator

from ..errors import InputError
from ..kernels.bits import BitMask, Box
from ..kernels.components import label
from ..kernels.topology import Topology, tiles
from .composite import Score
from .matching import Matching
from .settings import MetricSettings
from .surface_dice import SurfaceDice
from .voi import variation_of_information


class PreparedLabel:
    def __init__(self, surface: BitMask, ignored: BitMask, settings: MetricSettings) -> None:
        self.settings = settings
        self.scored = ~ignored
        self.surface = surface & self.scored
        self.surface_dice = SurfaceDice(self.surface, settings.surface_tolerance, settings.spacing)
        self._components = label(self.surface, settings.voi_connectivity)
        self._tiles = [(box, Topology(self.surface.crop(box))) for box in tiles(surface.shape)]

    def visible(self, mask: BitMask) -> BitMask:
        """The part of a prediction that is scored."""
        require_same_shape(mask.shape, self.surface.shape)
        return mask & self.scored

    def matchings(self, visible: BitMask) -> Iterator[tuple[Box, Matching]]:
        return ((box, Matching(Topology(visible.crop(box)), tile)) for box, tile in self._tiles)

    def score(self, mask: BitMask) -> Score:
        mask = self.visible(mask)
        by_tile = [[matching.counts(k) for k in self.settings.dims] for _, matching in self.matchings(mask)]
        counts = [[sum(column) for column in zip(*dimension, strict=True)] for dimension in zip(*by_tile, strict=True)]
        split, merge = variation_of_information(label(mask, self.settings.voi_connectivity), self._components)
        return Score.from_terms(self.surface_dice(mask), split, merge, counts, self.settings)


def require_same_shape(prediction: tuple[int, ...], label: tuple[int, ...], what: str = "prediction") -> None:
    if prediction != label:
        raise InputError(f"the {what} has shape {prediction} but the label has {label}")
