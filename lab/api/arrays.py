"""The calls for code that works in memory: reading an array, locating its faults, and writing a submission."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, naming
from ..io.claim import Claim
from ..io.files import PathLike
from ..kernels.bits import BitMask
from ..plans.plan import Recipe, load_strategy
from ..registry.modules import package_version
from ..sheets.faults import Fault, find_faults
from ..strategy.chain import Step, StepLike
from ..volumes.encoding import given_probabilities
from ..volumes.listing import case_id, is_collection
from ..volumes.masks import MaskOutput, write_mask
from ..volumes.predictions import read_prediction
from ..volumes.read import Location


def read(
    path: PathLike, *, probabilities: bool = False, encoding: str | None = None, channel: int | None = None
) -> NDArray[Any]:
    """Read a scan, a label or a prediction, in any format that the commands read.

    Parameters
    ----------
    path
        A TIFF, zarr, NumPy, NIfTI, NRRD or MetaImage volume.
    probabilities
        Give float32 values from 0 to 1, as the commands see a prediction. Otherwise the values are as they are stored.
    encoding
        What the integers of a prediction mean, where that is ambiguous. It implies `probabilities`.
    channel
        Which class to take from a volume that has several. By default it is the surface's.

    Returns
    -------
    (Z, Y, X) array
    """
    location = Location(Path(path), channel=channel)
    if location.path.exists() and is_collection(location.path):
        raise InputError(f"{path}: is a folder or a zip, not one volume; give the path of a volume")
    if probabilities or encoding:
        return read_prediction(location, encoding).probabilities
    with location.open() as stored:
        return stored.read_surface()


def locate_faults(prediction: ArrayLike, threshold: float = 0.5) -> list[Fault]:
    """Find a prediction's tunnels, cavities and bridges. It needs no label.

    Parameters
    ----------
    prediction : (Z, Y, X) array
        A mask, or probabilities.
    threshold : float
        The level at which probabilities are cut.

    Returns
    -------
    list of Fault
        `show` marks them, if you pass them as `faults`.
    """
    from ..operations.repair import separate_sheets  # slow to import, and reading a file does without it

    Step.of("threshold", level=threshold)  # refuses a level that is no probability
    probabilities = given_probabilities(prediction)
    mask = BitMask.above(probabilities, threshold)
    return find_faults(mask, separate_sheets(mask, probabilities))


class Submission:
    """A zip for Kaggle that is being written. `open_submission` gives one."""

    def __init__(self, recipe: Recipe, claim: Claim) -> None:
        self._recipe, self._claim = recipe, claim
        self.ids: list[str] = []
        """Of the cases so far."""

    def add(self, case: str | int, prediction: ArrayLike | Mapping[str, ArrayLike]) -> None:
        """Run the strategy on a case's probabilities or mask, and write the result as `<case>.tif`."""
        name = str(case)
        if not name or name.startswith(".") or any(c in name for c in "/\\\0") or case_id(name) != name:
            raise InputError(f"{name!r} is not a case id; give it without a folder or a suffix")
        if name in self.ids:
            raise InputError(f"the submission already has the case {name!r}")
        with naming(f"case {name}"):
            mask = self._recipe(prediction)
        write_mask(self._claim.drafts / f"{name}.tif", BitMask.pack(mask), {"version": package_version()})
        self.ids.append(name)


@contextmanager
def open_submission(path: PathLike, strategy: PathLike | Recipe | list[StepLike] = "raw") -> Iterator[Submission]:
    """Write a zip for Kaggle case by case, so that no prediction has to be saved or kept in memory.

    The zip appears when the `with` block ends. If the block fails, an earlier zip stays as it was.

    Parameters
    ----------
    path
        Such as "submission.zip".
    strategy
        What to run on each prediction: anything that `load_strategy` takes. "raw" cuts at 0.5.

    Examples
    --------
    >>> with open_submission("submission.zip", "default") as submission:  # doctest: +SKIP
    ...     for case, scan in scans:
    ...         submission.add(case, model(scan))
    """
    recipe, output = load_strategy(strategy), MaskOutput(Path(path), {})
    if not output.is_zip:
        raise InputError(f"{path}: a submission's name must end in .zip")
    with output.claim() as claim:
        submission = Submission(recipe, claim)
        yield submission
        if not submission.ids:
            raise InputError(f"{path}: no case was added, so nothing was written")
        output = MaskOutput.of(output.path, submission.ids, None)
        provenance = {"version": package_version(), "predictions": "arrays in memory"}
        output.draft_record(claim, provenance, recipe.to_yaml(output.record.parent))
        output.publish(claim, "")
