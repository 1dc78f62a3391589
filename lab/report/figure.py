"""Slices of volumes in memory, as a matplotlib figure."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..kernels.bits import BitMask
from ..kernels.components import label as find_components
from ..kernels.topology import Topology
from ..kernels.tunnels import tunnel_positions
from ..metrics.composite import FEATURES
from ..sheets.tunnels import cavity_positions
from ..volumes.encoding import as_array, given_probabilities
from .slices import REACH, axis_across_sheets, fullest_slice

_SHEET_COLOURS = np.array(colormaps["tab20"](np.r_[0:14:2, 16:20:2, 1:14:2, 17:20:2]))  # without its greys
_IGNORED = (0.55, 0.57, 0.6, 0.55)
_MARKERS = "os^Dv*"
_CLOSE_UP = 32
_PANEL_INCHES = 3.6
_MOST_TUNNELS = 20_000  # more take long to locate, and would hide the picture


class Located(Protocol):
    @property
    def position(self) -> tuple[int, int, int]: ...


class _InlineFigure(Figure):
    """Shows itself in a notebook without pyplot, which would keep every figure alive."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


@dataclass(frozen=True)
class _Panel:
    title: str
    volume: NDArray[Any]
    ids: bool = False
    ignored: NDArray[np.bool_] | None = None


def show(
    probabilities: ArrayLike | None = None,
    *,
    mask: ArrayLike | None = None,
    label: ArrayLike | None = None,
    scan: ArrayLike | None = None,
    faults: bool | Iterable[Located] = True,
    axis: int | None = None,
    index: int | Sequence[int] | None = None,
    at: Sequence[int] | None = None,
) -> Figure:
    """Draw slices of the volumes side by side, with each sheet in a colour of its own.

    Parameters
    ----------
    probabilities : (Z, Y, X) array, optional
        A prediction.
    mask : (Z, Y, X) array, optional
        A mask, whose components are its sheets, or a volume of sheet ids. By default, the probabilities above 0.5.
    label : (Z, Y, X) array, optional
        0 for background, 1 for surface and 2 for ignore, which is drawn grey. With higher values, they are sheet ids.
    scan : (Z, Y, X) array, optional
        Drawn beneath the others.
    faults : bool or list
        By default the tunnels and cavities of the mask, or of a lone label, are marked where they lie within 2 voxels
        of the slice. A list from `locate_faults`, `audit` or `Scorer.unmatched` is marked in their place.
    axis, index : int, optional
        The slice, where several indices give a row each. By default, the one across the sheets with most faults.
    at : (z, y, x), optional
        Instead, show three close-ups through this point, one across each axis.

    Returns
    -------
    matplotlib.figure.Figure
        A notebook displays it. Elsewhere, call its `savefig`.
    """
    volumes = _checked({"probabilities": probabilities, "mask": mask, "label": label, "scan": scan})
    panels = _panels(volumes)
    marked = next((panel for panel in panels if panel.ids), None)
    surface = BitMask.where(marked.volume if marked else panels[0].volume, np.not_equal, 0)
    marks = _marks(faults, surface if marked else None)
    rows = _rows(surface, marks, axis, index, at)

    size = _PANEL_INCHES * len(panels), _PANEL_INCHES * len(rows) + 0.3
    figure = _InlineFigure(figsize=size, layout="constrained")
    for (across, number), row in zip(rows, figure.subplots(len(rows), len(panels), squeeze=False), strict=True):
        for panel, axes in zip(panels, row, strict=True):
            _draw(axes, panel, volumes.get("scan"), across, number)
            if panel is marked or (not marked and panel is panels[0]):
                _mark(axes, marks, across, number)
            if at is not None:
                down, right = np.delete(at, across)
                axes.set(xlim=(right - _CLOSE_UP, right + _CLOSE_UP), ylim=(down + _CLOSE_UP, down - _CLOSE_UP))
    if marks:
        keys = [Line2D([], [], **_style(n), label=f"{kind}: {len(marks[kind]):,}") for n, kind in enumerate(marks)]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, title="In the volume")
    return figure


def _checked(given: dict[str, ArrayLike | None]) -> dict[str, NDArray[Any]]:
    volumes = {name: as_array(volume) for name, volume in given.items() if volume is not None}
    if not volumes:
        raise InputError("give at least one volume to show")
    for name, volume in volumes.items():
        if volume.ndim != 3 or not volume.size or volume.dtype.kind not in "biuf":
            raise InputError(f"`{name}=` takes a (z, y, x) volume, not {volume.dtype} values of shape {volume.shape}")
    if len({volume.shape for volume in volumes.values()}) > 1:
        raise InputError(f"the shapes differ: {', '.join(f'{name} {v.shape}' for name, v in volumes.items())}")
    return volumes


def _panels(volumes: dict[str, NDArray[Any]]) -> list[_Panel]:
    panels = [_Panel("scan", volumes["scan"])] if volumes.keys() == {"scan"} else []
    if "probabilities" in volumes:
        panels.append(_Panel("probabilities", given_probabilities(volumes["probabilities"])))
        if "mask" not in volumes:
            panels.append(_Panel("p > 0.5", _sheet_ids(panels[0].volume > 0.5, "mask"), ids=True))
    if "mask" in volumes:
        panels.append(_Panel("mask", _sheet_ids(volumes["mask"], "mask"), ids=True))
    if "label" in volumes:
        label = volumes["label"]
        ignored = label == 2 if label.max() == 2 else None
        panels.append(_Panel("label", _sheet_ids(label if ignored is None else label == 1, "label"), True, ignored))
    return panels


def _sheet_ids(volume: NDArray[Any], name: str) -> NDArray[Any]:
    if volume.dtype.kind == "f" and not np.array_equal(volume, np.floor(volume)):
        raise InputError(f"`{name}=` takes whole numbers; give probabilities as the first argument")
    surface = BitMask.where(volume, np.not_equal, 0)
    is_mask = surface == BitMask.where(volume, np.equal, volume.max())
    return find_components(surface, 26).to_array() if is_mask else volume


def _marks(faults: bool | Iterable[Located], surface: BitMask | None) -> dict[str, NDArray[np.int64]]:
    """The positions of each kind of fault."""
    if faults is False or (faults is True and surface is None):
        return {}
    found: dict[str, Any] = {}
    if faults is True:
        assert surface is not None
        topology = Topology(surface)
        if 0 < topology.betti[1] <= _MOST_TUNNELS:
            found["tunnel"] = tunnel_positions(surface)
        found["cavity"] = cavity_positions(topology)
    else:
        for fault in faults:
            kind = getattr(fault, "kind", None) or f"unmatched {FEATURES[fault.dimension]}"  # type: ignore[attr-defined]
            found.setdefault(kind, []).append(fault.position)
    return {kind: np.array(positions, np.int64) for kind, positions in found.items() if len(positions)}


def _rows(
    surface: BitMask,
    marks: dict[str, NDArray[np.int64]],
    axis: int | None,
    index: int | Sequence[int] | None,
    at: Sequence[int] | None,
) -> list[tuple[int, int]]:
    """The axis and the index of each row's slice."""
    if at is not None:
        if len(at) != 3 or axis is not None or index is not None:
            raise InputError("`at=` takes one (z, y, x), and goes without `axis=` and `index=`")
        rows = list(enumerate(at))
    elif axis not in (None, 0, 1, 2):
        raise InputError(f"`axis=` must be 0, 1 or 2, for z, y or x, not {axis!r}")
    else:
        if axis is None:
            axis = axis_across_sheets(surface) if index is None else 0
        if index is None:
            depths = np.concatenate([np.empty((0, 3), np.int64), *marks.values()])[:, axis]
            index = fullest_slice(depths, np.ones(len(depths)), surface.shape[axis])
        rows = [(axis, number) for number in np.atleast_1d(index).tolist()]
    for across, number in rows:
        if number not in range(surface.shape[across]):
            raise InputError(f"there is no slice {'zyx'[across]} = {number} in a volume of shape {surface.shape}")
    return [(across, int(number)) for across, number in rows]


def _draw(axes: Axes, panel: _Panel, scan: NDArray[Any] | None, axis: int, index: int) -> None:
    plane = panel.volume.take(index, axis)
    beneath = np.zeros(plane.shape) if scan is None else scan.take(index, axis).astype(np.float32)
    low, high = np.nanpercentile(beneath, (0.5, 99.5))
    axes.imshow(beneath, cmap="gray", vmin=low, vmax=high if high > low else low + 1, interpolation="nearest")
    if panel.ids:
        colours = _SHEET_COLOURS[(plane.astype(np.int64) - 1) % len(_SHEET_COLOURS)]
        colours[..., 3] = (plane != 0) * (1.0 if scan is None else 0.75)
        if panel.ignored is not None:
            colours[panel.ignored.take(index, axis)] = _IGNORED
        axes.imshow(colours, interpolation="nearest")
    elif panel.volume is not scan:
        colours = colormaps["gray" if scan is None else "autumn"](plane)
        colours[..., 3] = 1 if scan is None else 0.8 * plane
        axes.imshow(colours, interpolation="nearest")
    down, right = (name for other, name in enumerate("zyx") if other != axis)
    axes.set_title(f"{panel.title}, {'zyx'[axis]} = {index}", fontsize=10)
    axes.set(xlabel=right, ylabel=down)
    axes.tick_params(labelsize=8)


def _mark(axes: Axes, marks: dict[str, NDArray[np.int64]], axis: int, index: int) -> None:
    for number, positions in enumerate(marks.values()):
        down, right = np.delete(positions[np.abs(positions[:, axis] - index) <= REACH], axis, 1).T
        outlined = [withStroke(linewidth=3, foreground="white")]
        axes.plot(right, down, scalex=False, scaley=False, path_effects=outlined, **_style(number))


def _style(number: int) -> dict[str, Any]:
    marker = _MARKERS[number % len(_MARKERS)]
    return {"linestyle": "", "marker": marker, "markersize": 10, "fillstyle": "none", "markeredgecolor": "red"}
