"""Running many strategies on one case, sharing the steps, and the first stages of steps, that they have in common."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace

import numpy as np

from ..kernels.bits import BitMask, Probabilities
from ..kernels.jit import clock
from ..volumes.fusion import Fusion
from .chain import State, Step, Strategy, run_chain

_Prefix = tuple[Fusion | None, tuple[Step, ...]]

_KEPT_BYTES_PER_VOXEL = 16  # the case, two filtered copies of it, two tracings and a dozen masks, or the like
_KEPT_STATES = 512


@dataclass(frozen=True)
class Outcome:
    """The state after a chain's last step."""

    state: State
    step_seconds: tuple[float, ...]
    """What each step took when it ran, even if that was for another chain."""

    @property
    def mask(self) -> BitMask:
        assert self.state.mask is not None
        return self.state.mask

    @property
    def seconds(self) -> float:
        return sum(self.step_seconds)


class StepCache:
    """One case's probabilities, and the results most recently made from them."""

    def __init__(self, load: Callable[[Fusion | None], Probabilities], case_id: str | None = None) -> None:
        self.case_id = case_id
        self._load = load
        self._kept: OrderedDict[_Prefix, Outcome] = OrderedDict()

    def probabilities(self, fusion: Fusion | None = None) -> Probabilities:
        return self.run_steps((), fusion).state.probabilities

    def run(self, strategy: Strategy) -> Outcome:
        return self.run_steps(strategy.steps, strategy.fusion)

    def run_steps(self, steps: tuple[Step, ...], fusion: Fusion | None = None) -> Outcome:
        """Run the start of a chain, from the longest part of it that is still kept."""
        key = fusion, steps
        if key not in self._kept:
            self._kept[key] = self._extended(steps, fusion) if steps else Outcome(State(self._load(fusion)), ())
        outcome = self._kept[key]
        # Shorter prefixes count as more recent, so a chain is forgotten from its end.
        for length in range(len(steps), -1, -1):
            self._renew((fusion, steps[:length]))
            if length and (stage := steps[length - 1].first_stage):
                self._renew((fusion, (*steps[: length - 1], stage)))
        self._forget(_KEPT_BYTES_PER_VOXEL * outcome.state.probabilities.size)
        return outcome

    def _extended(self, steps: tuple[Step, ...], fusion: Fusion | None) -> Outcome:
        """Run the last step. A first stage is kept as if it were a step of its own, but timed with the second."""
        before = self.run_steps(steps[:-1], fusion)
        state, seconds = before.state, 0.0
        if stage := steps[-1].first_stage:
            key = fusion, (*steps[:-1], stage)
            if key not in self._kept:
                started = clock()
                begun = stage.operation.begin(state.probabilities, state.mask, stage.parameters)
                self._kept[key] = Outcome(replace(state, begun=begun), (clock() - started,))
            state, seconds = self._kept[key].state, self._kept[key].seconds
        started = clock()
        state = run_chain(steps[-1:], state)
        return Outcome(state, (*before.step_seconds, seconds + clock() - started))

    def _renew(self, key: _Prefix) -> None:
        if key in self._kept:
            self._kept.move_to_end(key)

    def _forget(self, budget: int) -> None:
        while len(self._kept) > _KEPT_STATES or self._bytes_kept() > budget:
            self._kept.popitem(last=False)

    def _bytes_kept(self) -> int:
        states = [outcome.state for outcome in self._kept.values()]
        volumes = {id(state.probabilities): state.probabilities.nbytes for state in states}
        masks = sum(state.mask.words.nbytes for state in states if state.mask is not None)
        return (
            sum(volumes.values()) + masks + sum(_bytes_in(state.begun) for state in states if state.begun is not None)
        )


def _bytes_in(value: object) -> int:
    """Of an array, or of the arrays in a dataclass, a tuple, a list or a dict."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    parts = vars(value) if is_dataclass(value) else value
    if isinstance(parts, dict):
        parts = list(parts.values())
    return sum(map(_bytes_in, parts)) if isinstance(parts, list | tuple) else 0
