"""The input: a region of one level of a store, or of several to be fused, read as probabilities."""

import math
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, remedying
from ..io.files import PathLike
from ..kernels.bits import BitMask, Box, Mask, Probabilities, Shape
from ..kernels.boxes import box_between, common, corner_of, is_empty, moved, relative, shape_of
from ..volumes import encoding as values
from ..volumes.fusion import Fusion
from ..volumes.pyramid import Frame, frame_of
from ..volumes.read import open_store, reading
from ..volumes.stored import Axes, Url, path_or_url, shape_text
from ..volumes.stores import Store, check_chunks
from ..workers.pool import TaskStream
from .chunks import Chunks, list_chunks
from .grid import CUBE, Grid, RegionLike, region_box

T = TypeVar("T")

_PIECE = 128  # voxels
_READ_AHEAD = 6  # pieces of a remote store
_SLAB_VOXELS = 1 << 19  # converted at a time, so that they stay in the processor's cache
_SURVEY_BLOCK = 384
_LONG_SURVEY = 256  # blocks
_ADD_ACTIVATION = "if they are logits, add `activation='sigmoid'` (or softmax)"


@dataclass(frozen=True)
class Options:
    """What a user says about a store. The names are those of `sheetlab.apply`."""

    region: RegionLike | None = None
    level: int | None = None
    channel: int | None = None
    encoding: str | None = None
    activation: str | None = None
    mask: PathLike | None = None
    voxel_size: float | None = None


class Reading(NamedTuple):
    probabilities: Probabilities
    checksum: int
    """Of the stored values."""
    occupied: bool
    """Whether there is anything but the fill value."""
    outside: BitMask | None = None
    """The voxels that were above 0.5 until the scan cut them away."""

    def predicted(self, box: Box) -> BitMask:
        """p > 0.5 before any step, and before the scan, in a box of this reading."""
        above = BitMask.above(self.probabilities[box], 0.5)
        return above | self.outside.crop(box) if self.outside else above


@dataclass(frozen=True)
class Scan:
    """A masked scan, which is 0 outside the scroll."""

    path: Path | Url
    level: int
    step: int
    """How many of the prediction's voxels lie along one of this level's."""

    @classmethod
    def matching(cls, path: Path | Url, shape: Shape) -> "Scan":
        """The level of the scan that has `shape` or, if all are coarser, the finest."""
        store = open_store(path)
        for level in store.levels:
            found = open_store(path, level).shape
            step = 2 ** max(0, round(math.log2(max(shape) / max(found))))
            if all(abs(ours / step - theirs) < 1 for ours, theirs in zip(shape, found, strict=True)):
                return cls(path, level, step)
        raise InputError(
            f"{path}: its {shape_text(store.shape)} voxels do not match the prediction's {shape_text(shape)}, at any "
            "level; give `mask=` the scan that the prediction was made from"
        )

    def inside(self, store: Store, box: Box) -> Mask:
        """Where the scan is not 0, in a box of the prediction's level."""
        # A level whose odd length was rounded down lacks a last voxel, for which the one before stands in.
        places = [
            np.minimum(np.arange(a.start, a.stop) // self.step, n - 1) for a, n in zip(box, store.shape, strict=True)
        ]
        with reading(self.path):
            inside: Mask = store.read(box_between([p[0] for p in places], [p[-1] + 1 for p in places])) != 0
        if self.step > 1:
            for axis, place in enumerate(places):
                inside = inside.take(place - place[0], axis)
        return inside


@dataclass(frozen=True)
class Source:
    """It holds no voxels and nothing that grows with the volume, so it is cheap to send with every block."""

    paths: Mapping[str, Path | Url]
    fusion: Fusion
    options: Options
    region: Box
    frame: Frame
    """Of the whole level."""
    scan: Scan | None
    encodings: tuple[str, ...] = ()
    """In the order of `paths`. Empty until `find_encodings` has run."""

    @classmethod
    def open(cls, paths: Mapping[str, Path | Url], fusion: Fusion | None, options: Options) -> "Source":
        """Check the stores' metadata against each other and the options."""
        fusion = fusion or Fusion.of("mean", dict.fromkeys(paths, 1))
        paths = {name: paths[name].absolute() for name in fusion.sources}
        stores = [open_store(path, options.level, options.channel) for path in paths.values()]
        if len({store.shape for store in stores}) > 1:
            raise InputError(f"{', '.join(map(str, paths.values()))}: their shapes differ; save them on one voxel grid")
        encoding = values.known_encoding(options.encoding)
        activation = values.known_activation(options.activation, encoding)
        for path, store in zip(paths.values(), stores, strict=True):
            with reading(path):
                check_chunks(store)
                if activation == "softmax" and not store.axes.rivals:
                    raise InputError("has no class axis to take a softmax over; use sigmoid")
        options = replace(options, level=stores[0].level, encoding=encoding, activation=activation)
        with reading(next(iter(paths.values()))):
            frame = frame_of(stores[0], options.voxel_size)
        scan = Scan.matching(path_or_url(options.mask).absolute(), frame.shape) if options.mask else None
        if scan and not frame.micrometres:
            with reading(scan.path):
                sizes = frame_of(open_store(scan.path, scan.level)).micrometres
            frame = replace(frame, micrometres=tuple(size / scan.step for size in sizes) if sizes else None)
        return cls(paths, fusion, options, region_box(options.region, frame.shape), frame, scan)

    @property
    def shape(self) -> Shape:
        return shape_of(self.region)

    @property
    def all_paths(self) -> list[Path | Url]:
        return [*self.paths.values(), *([self.scan.path] if self.scan else [])]

    @property
    def is_scroll(self) -> bool:
        """As opposed to a whole cube of the competition's size."""
        return self.shape != self.frame.shape or max(self.shape) > CUBE

    @property
    def is_remote(self) -> bool:
        return any(isinstance(path, Url) for path in self.all_paths)

    def describe(self, checksum: str) -> dict[str, Any]:
        """For an output's stamp. Masks get published, so it names no folder."""
        options = {key: getattr(self.options, key) for key in ("channel", "encoding", "activation")}
        return {
            "inputs": {"names": [path.name for path in self.paths.values()], "checksum": checksum},
            "options": options | {"mask": self.scan.path.name if self.scan else None},
            "level": self.options.level,
            "region": [[axis.start, axis.stop] for axis in self.region],
        }

    def store(self, name: str) -> Store:
        return open_store(self.paths[name], self.options.level, self.options.channel)

    def cached_in(self, folder: Path) -> "Source":
        """The same, keeping what it downloads in `folder`."""

        def cached(path: Path | Url) -> Path | Url:
            return replace(path, cache=folder) if isinstance(path, Url) else path

        scan = replace(self.scan, path=cached(self.scan.path)) if self.scan else None
        return replace(self, paths={name: cached(path) for name, path in self.paths.items()}, scan=scan)

    def list_chunks(self) -> dict[str, Chunks]:
        chunks = {}
        for name, path in self.paths.items():
            store = self.store(name)
            with reading(path):
                chunks[name] = list_chunks(store, self.region)
            if self.scan and _fill_value(store):  # the scan may then cut any absent chunk
                chunks[name].present[...] = True
        return chunks

    def read(self, box: Box, present: Box | None = None) -> Reading:
        """A box of the region, in which no chunk lies outside `present`.

        A row of chunks goes at a time, so that the stored values are never held whole.
        """
        stores = {name: self.store(name) for name in self.paths}
        scan = open_store(self.scan.path, self.scan.level) if self.scan else None
        wanted = moved(box, corner_of(self.region))
        probabilities = np.zeros(shape_of(box), np.float32)

        outside, pasting = BitMask.empty(shape_of(box)) if scan else None, threading.Lock()

        def read_piece(piece: Box) -> tuple[int, bool]:
            stored, checksum = {}, 1
            is_absent = present and is_empty(common(relative(piece, self.region), present))
            for name, store in stores.items():
                with reading(self.paths[name]):
                    stored[name] = self._fill_values(store) if is_absent else self._stored_values(store, piece)
            target = probabilities[relative(piece, wanted)]
            occupied = not all(_is_filled(stored[name], _fill_value(stores[name])) for name in stores)
            if occupied:
                step = max(1, _SLAB_VOXELS // target[0].size)
                for slab in (slice(z, z + step) for z in range(0, len(target), step)):
                    parts = {name: part[:, slab] for name, part in stored.items()}
                    target[slab] = self._probabilities(parts, target[slab] if len(parts) == 1 else None)
                for part in stored.values():
                    checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
            elif background := self._probabilities({name: part[:, :1, :1, :1] for name, part in stored.items()}).item():
                target[...] = background
            if self.scan and scan and outside and target.any():
                inside = self.scan.inside(scan, piece)
                cut_away = BitMask.pack((target > 0.5) & ~inside)
                with pasting:
                    outside.paste(cut_away, corner_of(relative(piece, wanted)))
                target *= inside
                checksum, occupied = zlib.crc32(np.packbits(inside).data, checksum), True
            return checksum, occupied

        checksums, occupied = zip(*self._map(read_piece, _pieces(next(iter(stores.values())), wanted)), strict=True)
        return Reading(probabilities, zlib.crc32(np.array(checksums, "<u4").data), any(occupied), outside)

    def background(self) -> float | None:
        """The probability where there are no chunks, or no scan. None if the fill value stands for none."""
        if self.scan:
            return 0.0
        stored = {name: self._fill_values(self.store(name)) for name in self.paths}
        try:
            return float(self._probabilities(stored).item())
        except InputError:  # such as NaN, which is an error only in a block that has an absent chunk
            return None

    def inside(self, box: Box) -> Mask:
        """Where the scan is not 0, in a box of the region."""
        scan, wanted = self.scan, moved(box, corner_of(self.region))
        assert scan
        store, inside = open_store(scan.path, scan.level), np.empty(shape_of(box), np.bool_)

        def read_piece(piece: Box) -> None:
            inside[relative(piece, wanted)] = scan.inside(store, piece)

        self._map(read_piece, _pieces(store, wanted))
        return inside

    def find_encodings(self, chunks: Mapping[str, Chunks], tasks: TaskStream) -> tuple[str, ...]:
        """Each decided for the whole level whatever the region, from as few blocks as settle it."""
        encodings = []
        for name, path in self.paths.items():
            store, summaries = self.store(name), self._survey(name, chunks[name], tasks)
            try:
                if self.options.activation:
                    encodings.append(_require_logits(summaries))
                else:
                    stamped = store.stamp.get("encoding")
                    encodings.append(stamped or values.decide_encoding(summaries, self.options.encoding))
            except InputError as error:  # a worker's names the file already
                raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
        return tuple(encodings)

    def _survey(self, name: str, chunks: Chunks, tasks: TaskStream) -> Iterator[values.ValueSummary]:
        """Of the fill value, then of the blocks that have chunks, outwards from the middle of the region."""
        store = self.store(name)
        yield values.ValueSummary.of(
            np.full((1, 1, 1), 0 if chunks.present.all() else _fill_value(store), store.array.dtype)
        )
        grid = Grid.regular(store.shape, [_SURVEY_BLOCK] * 3, "block")
        blocks = np.argwhere(chunks.grid.reached(chunks.present, grid, 0))
        middle = [(axis.start + axis.stop) // 2 // _SURVEY_BLOCK for axis in self.region]
        nearest = blocks[np.argsort(np.abs(blocks - middle).sum(axis=1), kind="stable")]
        calls, done = (partial(self._summarise, name, grid.box(index)) for index in nearest), 0
        # In batches that double, so that the usual early answer leaves little work wasted and none running.
        while batch := list(islice(calls, min(done + 1, 64 * tasks.pool.size))):
            summaries = dict(tasks.run(enumerate(batch), len(batch)))
            yield from (summaries[number] for number in range(len(batch)))
            if done < _LONG_SURVEY <= done + len(batch):
                print(
                    "Reading all the input to learn what its values mean; naming its encoding skips this.",
                    file=sys.stderr,
                )
            done += len(batch)

    def _summarise(self, name: str, box: Box) -> values.ValueSummary:
        store = self.store(name)
        with reading(self.paths[name]):
            return values.ValueSummary.of(store.read(box))

    def _channels(self, store: Store) -> tuple[int, ...]:
        return (store.axes.channel, *store.axes.rivals) if self.options.activation else (store.axes.channel,)

    def _stored_values(self, store: Store, piece: Box) -> NDArray[Any]:
        """(channel, z, y, x), with the surface first."""
        channels = [store.read(piece, channel) for channel in self._channels(store)]
        return np.stack(channels) if len(channels) > 1 else channels[0][None]

    def _fill_values(self, store: Store) -> NDArray[Any]:
        """The same for one voxel of an absent chunk."""
        return np.full((len(self._channels(store)), 1, 1, 1), _fill_value(store), store.array.dtype)

    def _probabilities(self, stored: Mapping[str, NDArray[Any]], room: Probabilities | None = None) -> Probabilities:
        volumes = {}
        for (name, channels), encoding in zip(stored.items(), self.encodings, strict=True):
            with reading(self.paths[name]), remedying(_ADD_ACTIVATION, when="logits"):
                if self.options.activation:
                    axes = Axes(channels.shape, (1, 2, 3), 0, 0, tuple(range(1, len(channels))))
                    volumes[name] = values.activate(channels, self.options.activation, axes)
                    volumes[name][values.never_predicted(channels, axes)] = 0
                else:
                    volumes[name] = values.decode(channels[0], encoding, room)
        return self.fusion(volumes)

    def _map(self, function: Callable[[Box], T], pieces: Iterable[Box]) -> list[T]:
        """Over a network, several pieces are asked for at once."""
        if not self.is_remote:
            return list(map(function, pieces))
        with ThreadPoolExecutor(_READ_AHEAD) as threads:
            return list(threads.map(function, pieces))


def _pieces(store: Store, box: Box) -> list[Box]:
    """The parts of `box` in each row of chunks along x, or in each few rows if they are thin.

    Whole rows of voxels are converted several times as fast as short ones.
    """
    sides = [math.ceil(_PIECE / side) * side for side in (store.array.chunks[axis] for axis in store.axes.spatial)]
    shape = np.maximum(store.shape, [axis.stop for axis in box]).tolist()
    grid = Grid.regular(shape, [*sides[:2], shape[2]], "chunk")
    return [common(grid.box(cell), box) for cell in grid.cells_in(box)]


def _require_logits(summaries: Iterable[values.ValueSummary]) -> str:
    """The first block that is not all one value decides."""
    first = next((summary for summary in summaries if summary.lowest != summary.highest), None)
    if first and not values.could_be_logits(np.array([first.lowest, first.highest], first.dtype)):
        raise InputError(values.ACTIVATED_ALREADY)
    return "logits"


def _fill_value(store: Store) -> Any:
    return 0 if store.array.fill_value is None else store.array.fill_value


def _is_filled(stored: NDArray[Any], fill: Any) -> bool:
    return bool(stored.flat[0] == fill and (stored == fill).all())
