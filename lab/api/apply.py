"""`sheetlab apply`: running a strategy or a plan on unlabelled cases, and writing the masks."""

import math
import os
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import InputError, known_name
from ..io.claim import Kind, claim_file
from ..io.files import PathLike, replacing
from ..plans.plan import Recipe, load_strategy
from ..scroll.choice import stores_for_blocks
from ..strategy.cache import StepCache
from ..strategy.chain import Strategy
from ..volumes.cache import UNCOVERED, read_stamp, refuse_foreign
from ..volumes.cases import Case, check_fusion, find_cases
from ..volumes.listing import Sources
from ..volumes.masks import write_mask
from ..volumes.outputs import check_folder, refuse_inputs
from ..volumes.stores import FORMAT
from ..workers.pool import map_cases

FORMATS = ("tif", "zarr")
RECORD = "applied-strategy.yaml"

_RECORD_HEADING = "# Written by `sheetlab apply`: what made the masks beside it.\n"
_ZIP_COMMENT = f"sheetlab masks, format {FORMAT}".encode()
_ONE_VOLUME = (".tif", ".tiff", ".zarr")


@dataclass(frozen=True)
class AppliedCase:
    strategy: str
    """The name of the strategy that made its mask."""
    surface_share: float
    uncovered: int
    """How many of its voxels no patch covered."""


@dataclass(frozen=True)
class Applied:
    out: Path
    record: Path
    """The strategy or plan, as a file that `--strategy` reads."""
    cases: dict[str, AppliedCase]
    sources: tuple[str, ...]


def apply(
    predictions: Sources,
    strategy: PathLike | Recipe,
    out: PathLike,
    *,
    format: str | None = None,
    cases: PathLike | Iterable[str] | None = None,
    encoding: str | None = None,
    block: int | None = None,
    region: str | Sequence[Any] | None = None,
    level: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Applied:
    """Write each case's mask: into a folder, into a `.zip` for Kaggle or, for one case, to a `.tif` or `.zarr`.

    `strategy` is a name, a strategy or plan file, or what `load_strategy` gave. Nothing is written unless every case
    succeeds, so a submission never lacks one.

    One zarr volume goes block by block if it is too large for memory, or if `block` (a side), `level` (of a pyramid)
    or `region` (`"Z0:Z1,Y0:Y1,X0:X1"`, three slices or three pairs) is given. The same call resumes it.
    """
    out = Path(out)
    recipe = load_strategy(strategy)
    cases = cases if cases is None or isinstance(cases, str | os.PathLike) else list(cases)  # it is read twice
    scroll = stores_for_blocks(
        predictions, cases, recipe, out, asked=any(x is not None for x in (block, region, level))
    )
    if not scroll:
        found = find_cases(predictions, only=cases, encoding=encoding)
        if isinstance(recipe, Strategy):
            check_fusion(recipe.fusion, found.sources)
    names = _file_names(out, [scroll[0]] if scroll else [case.id for case in found], format)
    is_folder = out.suffix.lower() not in (".zip", *_ONE_VOLUME)
    folder = out if is_folder else out.parent
    record = out / RECORD if is_folder else out.with_name(f"{out.name}.{RECORD}")
    text = _record_text(recipe)
    if is_folder:
        others = check_folder(out, set(names.values()), [predictions])
        if _read_record(record) != text and (stale := [other for other in others if read_stamp(other.path)]):
            raise InputError(
                f"{out}: holds {stale[0].name} from an earlier run, which would be left among the new masks; "
                "choose another output, or remove it"
            )
    else:
        refuse_inputs(folder, [out.name], [predictions])
        _refuse_foreign_file(out)
    _refuse_foreign_record(record, text, strategy)

    if scroll:
        from ..scroll.apply import apply_in_blocks

        assert isinstance(recipe, Strategy)
        name, stores = scroll
        with claim_file(
            out, Kind("a mask", is_unrecorded=lambda path: path.suffix != ".unfinished"), beside=[record.name]
        ) as claim:
            claim.write_text(record.name, text)
            options: dict[str, Any] = {"block": block, "region": region, "level": level or 0, "encoding": encoding}
            share = apply_in_blocks(stores, recipe, out, claim, workers=workers, scheduler=scheduler, **options)
        uncovered = 0 if region else max(read_stamp(path).get(UNCOVERED, 0) for path in stores.values())
        return Applied(out, record, {name: AppliedCase(recipe.name, share, uncovered)}, tuple(stores))

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        drafts = {name: Path(scratch, file).absolute() for name, file in names.items()}
        results = map_cases(
            partial(_apply_to_case, recipe),
            {case.id: (case, drafts[case.id]) for case in found},
            workers=workers,
            scheduler=scheduler,
            voxels=max(math.prod(case.shape) * len(case.sources) for case in found),
            description="Applying",
        )
        # The record is written first and renamed last, so that a full disk stops this before anything is replaced.
        with replacing(record) as draft:
            draft.write_text(text, encoding="utf-8")
            _publish(drafts, out, folder)
    return Applied(out, record, results, found.sources)


def _file_names(out: Path, ids: Sequence[str], format: str | None) -> dict[str, str]:
    suffix = out.suffix.lower()
    implied = {".zip": "tif", ".tif": "tif", ".tiff": "tif", ".zarr": "zarr"}.get(suffix)
    format = known_name("format", format or implied or "tif", FORMATS)
    if implied not in (None, format):
        raise InputError(f"{out}: a {suffix} output cannot be in the format {format}; leave --format out")
    if implied and suffix != ".zarr" and out.is_dir():
        raise InputError(f"{out}: is a folder; choose another output")
    if suffix not in _ONE_VOLUME:
        return {name: f"{name}.{format}" for name in ids}
    if len(ids) > 1:
        raise InputError(
            f"{out}: holds one volume, but there are {len(ids)} cases; give a folder and --format {format}"
        )
    return {ids[0]: out.name}


def _record_text(recipe: Recipe) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        recipe.save(Path(scratch, RECORD))
        return _RECORD_HEADING + Path(scratch, RECORD).read_text(encoding="utf-8")


def _read_record(record: Path) -> str:
    return record.read_text(encoding="utf-8", errors="replace") if record.is_file() else ""


def _refuse_foreign_record(record: Path, text: str, strategy: object) -> None:
    if not record.exists() or _read_record(record) == text:
        return
    if isinstance(strategy, str | Path) and Path(strategy).resolve() == record.resolve():
        raise InputError(f"{record}: this edited strategy would be overwritten; move it out of the way first")
    if not _read_record(record).startswith(_RECORD_HEADING):
        raise InputError(f"{record}: exists, and sheetlab did not write it; move it away, or choose another output")


def _refuse_foreign_file(out: Path) -> None:
    if out.suffix.lower() != ".zip":
        refuse_foreign(out)
    elif out.exists():
        if zipfile.is_zipfile(out):
            with zipfile.ZipFile(out) as archive:
                if archive.comment == _ZIP_COMMENT:
                    return
        raise InputError(f"{out}: exists, and sheetlab did not write it; move it away, or choose another output")


def _apply_to_case(recipe: Recipe, task: tuple[Case, Path]) -> AppliedCase:
    case, path = task
    cache = StepCache(case.load_probabilities, case.id)
    chosen = recipe.choose(cache)
    mask, uncovered = cache.run(chosen).mask, case.load_uncovered()
    del cache  # its volumes need not outlive the mask
    write_mask(path, mask.unpack(), chosen.to_data(), uncovered)
    return AppliedCase(chosen.name, mask.count() / mask.size, 0 if uncovered is None else int(uncovered.sum()))


def _publish(drafts: Mapping[str, Path], out: Path, folder: Path) -> None:
    if out.suffix.lower() == ".zip":
        # Stored, not deflated: the TIFFs are compressed already.
        with replacing(out) as path, zipfile.ZipFile(path, "w") as archive:
            archive.comment = _ZIP_COMMENT
            for draft in drafts.values():
                archive.write(draft, draft.name)
                draft.unlink()
        return
    for draft in drafts.values():
        with replacing(folder / draft.name) as path:
            draft.rename(path)
