"""Operations that keep or drop whole components, written so that they also work across the blocks of a scroll."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..kernels.bits import BitMask, Mask, Shape
from ..kernels.components import Components, Connectivity, label
from ..kernels.words import Indices


class Parts(Protocol):
    """What is known of each component of a whole volume. All of it can be added up over blocks."""

    @property
    def shape(self) -> Shape:
        """The volume's shape."""

    @property
    def sizes(self) -> Indices: ...

    @property
    def boxes(self) -> Indices:
        """(n, 2, 3): each bounding box's first corner, and its end (exclusive)."""

    @property
    def marked(self) -> Indices:
        """How many voxels of the selection's `marked` each holds."""


@dataclass(frozen=True)
class Selection:
    """The components of `among` that `keep` chooses, added to `onto`.

    `keep` may depend on the operation's parameters, but on the volume only through its argument. It must judge each
    component alone: block by block, it is shown a few of them at a time.
    """

    among: BitMask
    keep: Callable[[Parts], Mask]
    connectivity: Connectivity = 26
    marked: BitMask | None = None
    onto: BitMask | None = None

    def parts(self) -> "LabelledParts":
        return LabelledParts(label(self.among, self.connectivity), self.marked)

    def draw(self, parts: "LabelledParts", keep: Mask) -> BitMask:
        kept = parts.components.select(keep)
        return kept if self.onto is None else kept | self.onto

    def resolve(self) -> BitMask:
        """The result for a volume that is whole in memory."""
        parts = self.parts()
        return self.draw(parts, self.keep(parts))


@dataclass(frozen=True)
class LabelledParts:
    """`Parts` measured on demand from one labelling."""

    components: Components
    marks: BitMask | None

    @property
    def shape(self) -> Shape:
        return self.components.mask.shape

    @property
    def sizes(self) -> Indices:
        return self.components.sizes

    @property
    def boxes(self) -> Indices:
        return self.components.boxes

    @property
    def marked(self) -> Indices:
        return self.components.overlap(BitMask.empty(self.shape) if self.marks is None else self.marks)
