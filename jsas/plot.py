"""Figures: axes in metres, y up, and a colour scale that says what it is."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from jsas import tracks, waveform
from jsas.errors import InputError
from jsas.io import writing
from jsas.io.maps import BELOW
from jsas.io.meshes import SEEN, UNSEEN
from jsas.recording import Image, Recording
from jsas.signal import conditioning, levels
from jsas.surface import Mesh

SIDES = (-60, 25), (60, 25), (180, 65), (200, -40)  # from which a solid is drawn: degrees from +x, and up
PANEL = 3.2  # inches
THIN = 3  # length over width, past which panels are stacked and take the whole page
FOLD = 8  # and past which they are cut into rows


@dataclasses.dataclass(frozen=True)
class Style:
    """How magnitudes become colours. Every panel of a figure has the same scale.

    Attributes:
      decibels: the range shown below the peak, or None for a linear scale.
      normalise: divide each panel by its own peak first, for images in different units.
      colormap: one of Matplotlib's; by default viridis, or with `median` gray.
      median: refer each panel to its own median, as suits a seabed, with two fifths of the range below that.
    """

    decibels: float | None = None
    normalise: bool = False
    colormap: str | None = None
    median: bool = False

    def __post_init__(self) -> None:
        if self.colormap is not None and self.colormap not in matplotlib.colormaps:
            raise InputError(f"there is no colour map {self.colormap!r}. Choose one of Matplotlib's, such as copper.")

    def levels(self, images: Sequence[np.ndarray]) -> tuple[list[np.ndarray], tuple[float, float], str]:
        """The values to draw, their limits, and the words for them."""
        sizes = [abs(np.asarray(values)).astype(float) for values in images]
        if self.median:
            limits = -BELOW * (span := self.decibels or 40), (1 - BELOW) * span
            return (
                [(20 * np.log10(size / levels.median(size) + 1e-30)).clip(*limits) for size in sizes],
                limits,
                "dB above the median",
            )
        sizes = [size / (size.max() or 1) for size in sizes] if self.normalise else sizes
        peak = max(size.max() for size in sizes) or 1.0
        if self.decibels is None:
            return sizes, (0.0, peak), "magnitude / each panel's peak" if self.normalise else "magnitude"
        floor, whose = 10 ** (-self.decibels / 20), "each panel's" if self.normalise else "the"
        label = f"dB below {whose} peak ({self.decibels:g} dB range)"
        return [20 * np.log10(np.maximum(size / peak, floor)) for size in sizes], (-self.decibels, 0.0), label


def _edges(axis: np.ndarray) -> tuple[float, float]:
    half = (axis[-1] - axis[0]) / (len(axis) - 1) / 2 if len(axis) > 1 else 5e-4
    return axis[0] - half, axis[-1] + half


def _views(title: str, image: Image) -> list[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
    """An image as it is; a volume as three projections, and the three slices through its peak."""
    (x, y, z), size = image.grid.world_axes(), abs(np.asarray(image.values))
    if size.ndim == 2:
        return [(title, size, {"x": x, "y": y})]
    planes, peak = [{"x": x, "y": y}, {"x": x, "z": z}, {"y": y, "z": z}], np.unravel_index(size.argmax(), size.shape)
    projections = [(f"{title}\nmaximum along {name}", size.max(k), planes[k]) for k, name in enumerate("zyx")]
    return projections + [
        (f"slice at {name} = {axis[peak[k]]:.4g} m", size.take(peak[k], k), planes[k])
        for k, (name, axis) in enumerate(zip("zyx", (z, y, x), strict=True))
    ]


def _folded(title: str, values: np.ndarray, axes: dict[str, np.ndarray]) -> list[tuple]:
    """A view that is long and thin, laid on its side and cut into rows."""
    if np.ptp(_edges([*axes.values()][1])) > np.ptp(_edges(next(iter(axes.values())))):
        values, axes = values.T, dict(reversed(axes.items()))
    (along, places), (across, others) = axes.items()
    count = min(int(np.ceil(np.sqrt(np.ptp(_edges(places)) / np.ptp(_edges(others)) / FOLD) - 0.2)), len(places), 8)
    parts = np.array_split(np.arange(len(places)), max(count, 1))
    return [(title * (not k), values[:, own], {along: places[own], across: others}) for k, own in enumerate(parts)]


def panels(
    images: Mapping[str, Image] | Sequence[tuple[str, Image]],
    style: Style | None = None,
    columns: int | None = None,
    cut: Any = None,
) -> Figure:
    """Images side by side under their titles. `cut` = ("y", 0.02) adds a plot of each along that line."""
    titled, style = list(images.items() if isinstance(images, Mapping) else images), style or Style()
    views = [view for title, image in titled for view in _views(title, image)]
    unit = "m" if any(image.placed for _, image in titled) else "pixels"
    shown, limits, label = style.levels([values for _, values, _ in views])
    views = [(title, own, axes) for (title, _, axes), own in zip(views, shown, strict=True)]
    spans = [np.ptp(_edges(axis)) for axis in views[0][2].values()]
    if thin := max(spans) > THIN * min(spans) and len(views) == len(titled) and min(shown[0].shape) > 1 and not columns:
        views, columns = [part for view in views for part in _folded(*view)], 1
        spans = [np.ptp(_edges(axis)) for axis in views[0][2].values()]
    columns = columns or (3 if len(views) > len(titled) else len(views) if len(views) <= 4 else 4)
    rows, width = -(-len(views) // columns), 4 * PANEL if thin else PANEL
    shape = float(np.clip(spans[1] / spans[0], 0.05 if thin else 0.4, 1.6)) * width / PANEL
    figure = Figure(
        (width * columns + 1.2, PANEL * (shape * rows + 0.6 * bool(cut)) + (0.3 + 0.4 * thin) * rows + 0.3),
        layout="constrained",
    )
    colours, turned = style.colormap or ("gray" if style.median else "viridis"), "′" * bool(titled[0][1].grid.frame)
    cells = figure.add_gridspec(rows + bool(cut), columns, height_ratios=[shape] * rows + [0.5] * bool(cut))
    lines, drawn = figure.add_subplot(cells[-1, :]) if cut else None, []
    for k, (title, level, axes) in enumerate(views):
        panel, (across, up) = figure.add_subplot(cells[divmod(k, columns)]), axes
        extent = (*_edges(axes[across]), *_edges(axes[up]))
        drawn.append(panel.imshow(level, colours, vmin=limits[0], vmax=limits[1], origin="lower", extent=extent))
        panel.set(
            xlabel=f"{across}{turned} ({unit})",
            ylabel=f"{up}{turned} ({unit})",
            xlim=sorted(extent[:2]),
            ylim=sorted(extent[2:]),
        )
        panel.set_title(title, fontsize=10, parse_math=False)
        panel.locator_params("x", nbins=10 if thin else 5)
        panel.locator_params("y", nbins=3 if thin else 5)
        if lines is not None and "z" not in axes and min(_edges(axes[cut[0]])) <= cut[1] <= max(_edges(axes[cut[0]])):
            along, nearest = across if cut[0] == up else up, int(abs(axes[cut[0]] - cut[1]).argmin())
            lines.plot(axes[along], level.take(nearest, int(cut[0] == across)), linewidth=1)
            lines.lines[-1].set_label(" " + title.split("\n")[0])
            lines.set(xlabel=f"{along} ({unit}), at {cut[0]} = {axes[cut[0]][nearest]:.6g}", ylabel=label.split(" ")[0])
            (panel.axhline if cut[0] == up else panel.axvline)(cut[1], color="white", linewidth=0.5, linestyle=":")
    if frame := titled[0][1].grid.frame:
        figure.supxlabel(f"x′ and y′ are {frame}", fontsize=9)
    if lines is not None and lines.lines:
        for text in lines.legend(fontsize=8).get_texts():
            text.set_parse_math(False)
    figure.colorbar(drawn[0], ax=[picture.axes for picture in drawn], label=label, shrink=0.9 if rows < 3 else 0.4)
    return figure


def solids(meshes: Mapping[str, Mesh] | Sequence[tuple[str, Mesh]]) -> Figure:
    """A row for each, shaded from four sides, on one scale. What no ping saw is orange."""
    titled = list(meshes.items() if isinstance(meshes, Mapping) else meshes)
    corners = np.concatenate([mesh.vertices for _, mesh in titled])
    middle = (corners.min(0) + corners.max(0)) / 2
    reach, figure = (
        np.linalg.norm(corners - middle, axis=1).max(),
        Figure((10.4, 2.8 * len(titled) + 0.3), layout="constrained"),
    )
    for (title, mesh), row in zip(titled, figure.subplots(len(titled), len(SIDES), squeeze=False), strict=True):
        triangles = (mesh.vertices - middle)[mesh.faces]
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-300
        colours = (
            np.where((True if mesh.seen is None else mesh.seen[mesh.faces].sum(1)[:, None] > 1), [SEEN], [UNSEEN]) / 220
        )
        for panel, (azimuth, elevation) in zip(row, np.deg2rad(SIDES), strict=True):
            towards, right = (
                tracks.unit(azimuth) * np.cos(elevation) + [0, 0, np.sin(elevation)],
                tracks.unit(azimuth + np.pi / 2),
            )
            axes = np.stack([right, np.cross(towards, right), towards], 1)
            front = np.flatnonzero(normals @ towards > 0)
            front = front[(triangles[front, 0] @ towards).argsort()]  # the nearest are painted last
            shades = (colours * (0.25 + 0.75 * (normals @ axes @ [-0.35, 0.45, 0.82]).clip(0))[:, None]).clip(0, 1)[
                front
            ]
            panel.add_collection(
                PolyCollection((triangles[front] @ axes)[..., :2], color=shades, linewidth=0.2, rasterized=True)
            )
            panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal", yticks=[])
            panel.locator_params(nbins=4)
            panel.set_xlabel(
                "m, from {:.0f}° round and {:.0f}° up".format(*np.rad2deg([azimuth, elevation])), fontsize=9
            )
        row[0].set_ylabel(title, fontsize=10, parse_math=False)
    if any(mesh.seen is not None and not mesh.seen.all() for _, mesh in titled):
        figure.supxlabel("orange: no ping faced it, so it is only a smooth guess", fontsize=9)
    return figure


def _envelopes(source: Recording, rows: np.ndarray) -> np.ndarray:
    """Of the matched-filtered echoes, read a block at a time, and cut down to the peak of each of 2,000 spans."""
    samples, parts = source.sonar.samples, []
    for block in np.array_split(rows, min(-(-len(rows) * samples // 2**19), len(rows))):
        echoes = np.where(np.asarray(source.measured)[block, None], source.echoes[block], 0)
        envelopes = abs(np.asarray(waveform.matched_filter(conditioning.centred(echoes), source.sonar.pulse)))
        parts.append(np.maximum.reduceat(envelopes, np.arange(0, samples, -(-samples // 2000)), 1))
    return np.concatenate(parts)


def recording(source: Recording, title: str = "") -> Figure:
    """The matched-filtered echoes of up to 720 pings, and the track from above."""
    rows = np.arange(0, source.sonar.pings, -(-source.sonar.pings // 720))
    (level,), limits, label = Style(60).levels([_envelopes(source, rows)])
    figure = Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    times = 1e3 * (np.mean(source.sonar.start_time) + np.arange(source.sonar.samples) / source.sonar.sample_rate)
    extent = (*_edges(times), *_edges(rows))
    picture = left.imshow(level, vmin=limits[0], vmax=limits[1], origin="lower", aspect="auto", extent=extent)
    figure.colorbar(picture, label=label)
    left.set(xlabel="time (ms)", ylabel="ping")
    left.set_title(title, fontsize=10, parse_math=False)
    tx, rx = source.sonar.world_tracks()
    for name, track in {"receiver": rx[rows], "transmitter": tx[rows], "first ping": tx[:1]}.items():
        right.plot(*track[:, :2].T, "o" if len(track) == 1 else ".", markersize=6 if len(track) == 1 else 2, label=name)
    if len(missing := rows[~np.asarray(source.measured)[rows]]):
        right.plot(*tx[missing, :2].T, "x", markersize=3, label="not measured")
    right.set(xlabel="x (m)", ylabel="y (m)")
    right.set_aspect("equal", "datalim")
    right.legend(fontsize=8)
    return figure


def save(figure: Figure, path: str | Path, dpi: int = 150, *, kind: str = "figure", overwrite: bool = False) -> None:
    """Writes a PNG, PDF or SVG, as the suffix says. Unless `overwrite` is given, it replaces only its own `kind`."""
    if (suffix := Path(path).suffix.lower()[1:]) not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{path} does not end in a kind of picture. End it in .png or .pdf.")
    with writing.replacing(path, kind, overwrite) as file:
        figure.savefig(file, format=suffix, dpi=dpi)
        file.write(f"<!-- {writing.blank(kind)} -->".encode() * (suffix == "svg"))
