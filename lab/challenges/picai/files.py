"""Extracting and validating detection maps, from file to file."""

from pathlib import Path

import numpy as np

from ...errors import InputError, SheetlabError
from ...io.files import PathLike, refuse_overwriting, replacing
from ...volumes.read import Location, reading, suffix_of
from ...volumes.stored import naming, shape_text
from ..common import in_threads
from .extraction import Candidate, Extractor, Volume
from .matching import validate
from .reading import IMAGE, MAP, CaseList, Source, find, load, read_cases

_WITH_GEOMETRY = (".nii.gz", ".nii", ".mha", ".mhd", ".nrrd")


def extract_files(
    softmax: PathLike, out: PathLike, extractor: Extractor | None = None, *, cases: CaseList | None = None
) -> dict[str, list[Candidate]]:
    """Write `<id>_detection_map` for each volume into the new folder `out`, and return each case's candidates.

    A medical image keeps its format and geometry (`.mhd` becomes `.mha`); anything else becomes `.npy`.
    """
    out, extract = Path(out), extractor or Extractor()
    refuse_overwriting(out, [Path(softmax)])
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out}: already exists; choose a new or empty folder")
    sources = {case: file for case, file in find(softmax, MAP, read_cases(cases)).items() if isinstance(file, Location)}
    with replacing(out.resolve()) as draft:
        draft.mkdir()

        def convert(case: str) -> list[Candidate]:
            volume = load(sources[case])
            with naming(sources[case]):
                found = extract(volume)
            _write(found.detection_map.astype(np.float32, copy=False), draft / f"{case}{MAP}", sources[case])
            return found.candidates

        return dict(zip(sources, in_threads(convert, sources), strict=True))


def _write(detection_map: Volume, stem: Path, source: Location) -> None:
    suffix = suffix_of(source.name) or ""
    if suffix not in _WITH_GEOMETRY:
        np.save(f"{stem}.npy", detection_map)
        return
    try:
        import SimpleITK
    except ImportError:
        raise SheetlabError(f"{source}: writing this format needs SimpleITK: pip install SimpleITK") from None
    image = SimpleITK.GetImageFromArray(detection_map)
    with reading(source), source.as_file() as path:
        header = SimpleITK.ImageFileReader()
        header.SetFileName(str(path))
        header.ReadImageInformation()
    if header.GetDimension() != 3:
        raise InputError(f"{source}: a detection map cannot take the geometry of a 4D image; save class 1 alone")
    image.SetSpacing(header.GetSpacing())
    image.SetOrigin(header.GetOrigin())
    image.SetDirection(header.GetDirection())
    try:
        SimpleITK.WriteImage(image, f"{stem}{suffix.replace('.mhd', '.mha')}", useCompression=True)
    except RuntimeError as error:
        raise SheetlabError(f"{source}: its map could not be written: {str(error).splitlines()[-1]}") from None


def validate_files(maps: PathLike, images: PathLike | None = None) -> dict[str, list[str]]:
    """Each case's breaches of the rule. A map must have the shape of `<id>_t2w` or `<id>` in `images`."""
    sources = find(maps, MAP)
    grids: dict[str, Source] = find(images, IMAGE, sources) if images else {}

    def check(case: str) -> list[str]:
        try:
            volume = load(sources[case])
        except InputError as error:
            return [str(error)]
        problems = validate(volume)
        if grids and (shape := np.shape(load(grids[case]))) != np.shape(volume):
            problems.append(f"is {shape_text(np.shape(volume))} but its image is {shape_text(shape)}")
        return problems

    return dict(zip(sources, in_threads(check, sources), strict=True))
