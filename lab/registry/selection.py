"""Operations that keep or drop whole components, written so that they also work across the blocks of a scroll."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..kernels.bits import BitMask, Mask, Shape
from ..kernels.components import Components, Connectivity, label
from ..kernels.words import Indices


class Parts(Protocol):
    """What `Components` tells of each component that can also be added up over blocks."""

    @property
    def shape(self) -> Shape: ...
    @property
    def sizes(self) -> Indices: ...
    @property
    def boxes(self) -> Indices: ...


@dataclass(frozen=True)
class Selection:
    """The components of `among` that `keep` chooses, added to `onto`.

    `keep` is either a mask of seeds, of which a component must hold one, or a rule. A rule may depend on the
    operation's parameters, but must judge each component alone: block by block, it is shown a few at a time.
    """

    among: BitMask
    keep: BitMask | Callable[[Parts], Mask]
    connectivity: Connectivity = 26
    onto: BitMask | None = None

    @property
    def seeds(self) -> BitMask | None:
        return self.keep if isinstance(self.keep, BitMask) else None

    def draw(self, components: Components, keep: Mask) -> BitMask:
        kept = components.select(keep)
        return kept if self.onto is None else kept | self.onto

    def resolve(self) -> BitMask:
        """The result for a volume that is whole in memory."""
        components = label(self.among, self.connectivity)
        keep = components.overlap(self.keep) > 0 if isinstance(self.keep, BitMask) else self.keep(components)
        return self.draw(components, keep)
