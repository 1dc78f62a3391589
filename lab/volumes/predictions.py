"""Reading a prediction as probabilities, under the encoding of its whole folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, naming
from .encoding import decide_encoding, decode, within_survey
from .read import Location
from .stored import shape_text

if TYPE_CHECKING:
    from ..kernels.bits import Probabilities

_MOST_DISAGREEMENT = 0.05  # of the surface; float16 and resampling move only a few voxels across a tie


@dataclass(frozen=True)
class Prediction:
    values: NDArray[Any]
    """The surface's channel, as it is stored."""
    encoding: str
    probabilities: "Probabilities"


def read_prediction(location: Location, asked: str | None = None) -> Prediction:
    """Read and check one volume. `asked` is the user's `--encoding`."""
    with location.open() as stored:
        values = stored.read_surface()
        encoding = stored.stamp.get("encoding") or location.encoding or decide_encoding([values], asked)
        probabilities = decode(values, encoding)
    if location.mask and location.channel is None:
        _check_against_mask(location, location.mask, probabilities)
    return Prediction(values, encoding, probabilities)


def settle_encodings(
    cases: Mapping[str, Mapping[str, Location]], volumes: Mapping[str, Mapping[str, Location]], asked: str | None
) -> dict[str, dict[str, Location]]:
    """The chosen `cases`, each volume with its source's encoding if its own values might mislead.

    All of a source's `volumes` count, so that a case is read the same whichever others are chosen.
    """
    settled = {name: dict(locations) for name, locations in cases.items()}
    for source, found in volumes.items():
        chosen = [name for name in cases if source in cases[name]]
        open_to_doubt = [name for name in chosen if len(found) > 1 and may_mislead(found[name], asked)]
        if not open_to_doubt:
            continue
        # Those that are not chosen come first, as nothing will check them later; then those that pack least well.
        order = sorted(found, key=lambda name: (name in cases, -_bytes_on_disk(found[name])))
        encoding = folder_encoding([found[name] for name in order], asked, apart=True)
        for name in open_to_doubt:
            settled[name][source] = replace(found[name], encoding=encoding)
    return settled


def folder_encoding(locations: Sequence[Location], asked: str | None, *, apart: bool) -> str:
    """The one encoding of those volumes whose own values may mislead. `apart` is as for `decide_encoding`."""
    with naming(f"{locations[0]} and the volumes beside it"):
        return decide_encoding(within_survey(_values(locations, asked)), asked, apart=apart)


def may_mislead(location: Location, asked: str | None) -> bool:
    """Only 0 and 1 may be a mask, or air: in bytes, or in floats that the user says are scaled."""
    dtype = location.header.dtype
    if "encoding" in location.header.stamp:
        return False
    return dtype == np.uint8 if asked is None else (dtype.kind == "f" and asked in ("uint8", "uint16"))


def _values(locations: Iterable[Location], asked: str | None) -> Iterator[NDArray[Any]]:
    for location in locations:
        try:
            if not may_mislead(location, asked):
                continue
            with location.open() as stored:
                values = stored.read_surface()
        except InputError:  # a damaged file fails as its own case, if it is chosen
            continue
        yield values


def _bytes_on_disk(location: Location) -> int:
    return location.path.stat().st_size if location.path.is_file() else 0


def _check_against_mask(location: Location, beside: Location, probabilities: "Probabilities") -> None:
    """nnU-Net's probabilities can be stale, reoriented or cropped, or have no background class. Its mask is none."""
    with beside.open() as stored:
        classes = stored.read_surface()
    if classes.shape != probabilities.shape:
        problem = f"it is {shape_text(probabilities.shape)}, and the mask {shape_text(classes.shape)}"
    else:
        surface, likely = (classes == 1) | (classes == 255), probabilities > 0.5
        # Of three classes, the likeliest may have little over a third.
        differing = np.count_nonzero(likely & ~surface) + np.count_nonzero(surface & (probabilities < 0.33))
        share = differing / max(1, int(np.count_nonzero(surface | likely)))
        if share <= _MOST_DISAGREEMENT:
            return
        problem = f"they differ in {share:.0%} of the surface"
    raise InputError(
        f"{location}: disagrees with the mask {beside.name} beside it ({problem}), so it may be stale, reoriented or "
        "cropped, or hold the surface in another channel; predict it again, give `channel=`, or remove one of the two"
    )
