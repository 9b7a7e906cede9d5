"""From echoes to a solid's surface: carve a hull, then let a level set sink onto the surface, low frequencies first.

The hull's bridges over hollows are a wrong fit that gradients alone do not leave. So a pressure wears away whatever
the echoes do not hold up. How much is right depends on the solid, so a few are tried, and held-out pings choose.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import ndimage, spatial

from jsas import fields, geometry, operators, optimizers, parallel, search, train, waveform
from jsas.errors import InputError
from jsas.grid import Grid
from jsas.inverse import forming, levelset, shapes
from jsas.inverse.data import Echoes
from jsas.operators import solid
from jsas.options import own_name
from jsas.recording import Recording
from jsas.result import Result
from jsas.signal import pings, spectra
from jsas.surface import Mesh, Surface

BATCH = 96  # pings in a step
MOST_VOXELS = 2**21
EXPLAINED = 0.7  # the share of the echoes, noise apart, that a surface must predict to be taken unasked
UNEXPLAINED = 0.05  # the share of the echoes left over, for which the stages' weights are set
SEEN = math.cos(math.radians(20))  # a surface is seen if it is this near to mirroring some ping
FACED = math.cos(math.radians(40))  # and bears no pressure beyond this


class Stage(NamedTuple):
    """Steps of Adam, between two redistancings.

    Attributes:
      top: of the band that is fitted, from -1 at its bottom to 1.
      rate, blur: in voxels: the size of a step, and the width over which it is spread.
      weight, pressure: those of `levelset.Bending`. Under pressure, the response's phase is held.
    """

    top: float
    steps: int
    rate: float
    blur: float
    weight: float
    pressure: float


SINKING = [
    Stage(-0.8, 50, 0.2, 0.8, 0.1, 0.5),
    Stage(-0.8, 50, 0.15, 1.2, 1.0, 0.15),
    Stage(-0.8, 50, 0.15, 1.0, 0.3, 0.4),
]
SETTLING = [Stage(0, 25, 0.1, 1.0, 0.3, 0.05), Stage(1, 25, 0.05, 0.8, 0.2, 0), Stage(1, 25, 0.05, 0.8, 0.1, 0)]
LAST = [Stage(1, 50, 0.05, 0.8, 0.1, 0), Stage(1, 50, 0.015, 0.8, 0.1, 0)]

_value, _errors = jax.jit(lambda field, params: field(params)), jax.jit(levelset.Misfit.errors)


class _Job:
    """The data, about the grid's middle, on a lattice with four voxels to the shortest wave, or six in a plane."""

    def __init__(self, recording: Recording, grid: Grid, module: Any, seed: int, monitor: train.Monitor | None) -> None:
        step = float(np.mean(recording.sonar.sound_speed)) / recording.sonar.band()[1] / (10 - 2 * len(grid.shape))
        counts = np.maximum(np.round(np.ptp(grid.world_bounds(), axis=0)[: len(grid.shape)] / step), 8).astype(int) + 1
        if counts.prod() > MOST_VOXELS:
            raise InputError(
                f"a surface in this grid needs {counts.prod():,} voxels, past the limit of {MOST_VOXELS:,}. "
                "Narrow it to the solid."
            )
        self.middle, self.monitor, self.seed, self.stiffness = geometry.centre(grid), monitor, seed, 1.0
        self.grid = grid.resampled(counts).moved(-self.middle)
        self.pitch, self.recording = (
            float(np.abs(self.grid.pitch).max()),
            recording.replace(sonar=recording.sonar.moved(-self.middle)),
        )
        self.data = data = Echoes.create(self.recording, self.grid)
        self.rows = np.arange(int(np.sum(recording.measured)))
        sonar, length = operators.Filter(data.whitener).within(data.sonar), waveform.fft_length(data.sonar.samples + 16)
        sonar, target = parallel.to_host((sonar, data.target))
        bins = np.flatnonzero(abs(across := spectra.across_band(data.sonar, length)) <= 1.05)
        bins = bins[across[bins].argsort()]
        self.paths, turn, self.noise = shapes.first_arrivals(target[self.rows], sonar.select(self.rows), self.grid)
        turn *= np.exp(
            -0.25j * np.pi * (len(grid.shape) == 2)
        )  # a bend in one plane turns an echo half as far as a dome
        heard, ones = (
            np.fft.fft(target * data.valid, length)[:, bins].astype(np.complex64),
            np.ones(len(bins), np.float32),
        )
        self.misfit = levelset.Misfit(
            self.grid,
            sonar,
            heard,
            bins,
            across[bins].astype(np.float32),
            ones,
            self.rows[None],
            0,
            length,
            np.array(turn, np.complex64),
        )
        module = fields.named(module, self.grid.shape, output="linear") if isinstance(module, str) else module
        kappa = (
            {"kappa": np.array(self.grid.shape) / 10} if isinstance(module, fields.FourierMLP | fields.Siren) else {}
        )
        self.field, self.params = fields.Field.create(module, self.grid.shape, jax.random.key(seed), **kappa)

    def sized(self, values: np.ndarray, rows: np.ndarray, top: float = 1.0, free: bool = True) -> levelset.Misfit:
        """For a surface like this one, the pings [batches, n], and the band up to `top`."""
        needed = int(1.2 * (abs(values) < 1).sum()) + 64
        if needed > self.misfit.patches:  # it only grows, so that few programs are compiled
            self.misfit = self.misfit.replace(patches=-(-needed // 200) * 256)
        emphasis = np.sin(np.pi / 2 * ((top + 0.4 - np.asarray(self.misfit.across)) / 0.4).clip(0, 1)) ** 2
        return self.misfit.replace(
            rows=rows, emphasis=emphasis.astype(np.float32), turn=np.array(self.misfit.turn * (not free), np.complex64)
        )

    def faced(self, values: np.ndarray) -> np.ndarray:
        """From 0 to 1, how nearly the surface mirrors some ping. Where none can hold it up, none should wear it."""
        near, found = abs(values) < 5, np.zeros(values.shape, np.float32)
        normals = np.stack(np.gradient(ndimage.gaussian_filter(values, 1), *self.grid.pitch), -1)[near]
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30
        chords = spatial.KDTree(shapes.looks(self.misfit.sonar, self.grid)).query(normals)[0]
        found[near] = (2 - chords**2 / (1 - FACED)).clip(0, 1)
        return found

    def batches(self, rows: np.ndarray) -> np.ndarray:
        """Always of one shape, whichever pings are held out."""
        size = min(BATCH, len(self.rows))
        return np.resize(np.random.default_rng(self.seed).permutation(rows), (-(-len(self.rows) // size), size))

    def run(self, values: np.ndarray, border: np.ndarray, stages: list[Stage], rows: np.ndarray, name: str) -> tuple:
        """Distances in voxels after some stages, or as they last were if the solid would vanish; and the losses."""
        params, losses, waves = (
            self.params,
            list[float](),
            sum(own**2 for own in np.ix_(*map(np.fft.fftfreq, values.shape))),
        )
        for number, stage in enumerate(stages):
            field, rate = self.field, stage.rate * 5 * getattr(self.field.module, "RATE", fields.field.RATE)
            if field.is_pixels:
                field, params, rate = (
                    field.replace(preconditioner=np.float32(np.exp(-2 * (np.pi * stage.blur) ** 2 * waves))),
                    self.params,
                    stage.rate,
                )
            distances = levelset.Distances(field, values - parallel.to_host(_value(field, params)), border)
            misfit = self.sized(values, self.batches(rows), stage.top, not stage.pressure)
            prior = levelset.Bending(stage.pressure / self.stiffness * self.faced(values))
            problem = train.Problem(distances, operators.Scale(1.0), misfit, prior, stage.weight * self.stiffness)
            fit = train.fit(
                problem,
                params,
                optimizers.adam(rate),
                stage.steps,
                monitor=self.monitor,
                name=f"{name}, stage {number + 1}",
            )
            params, found = (
                fit.params,
                shapes.redistanced(parallel.to_host(_value(distances, fit.params)) * self.pitch, self.grid),
            )
            values, losses = values if found is None else found / np.float32(self.pitch), [*losses, *fit.losses]
        return values, np.array(losses)

    def response(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """From one batch of the pings."""
        return parallel.to_host(_errors(self.sized(values, self.batches(rows)[:1]), values)[2])

    def scored(self, values: np.ndarray, fitted: np.ndarray, held: np.ndarray, row: int) -> search.Outcome:
        """On the `held` pings, through the response that the `fitted` ones show."""
        response, parts = (
            self.response(values, fitted),
            np.resize(held, (-(-len(held) // BATCH), min(BATCH, len(self.rows)))),
        )
        found = [parallel.to_host(_errors(self.sized(values, own[None]), values, response)[:2]) for own in parts]
        errors, silence = (np.concatenate(own)[: len(held)].astype(float) + 1e-30 for own in zip(*found, strict=True))
        return search.Outcome(None, 0.0, values, errors / silence.sum(), silence / silence.sum(), row)  # type: ignore[type-var]


def _hull(job: _Job, rows: np.ndarray) -> tuple[np.ndarray, str]:
    """In voxels, from these pings alone, and any axis along which it nears a side that some ping faces.

    An echo from before the grid is timed a little late, so a cut solid's hull stops short of the side.
    """
    paths = np.where(np.isin(job.rows, rows), job.paths, np.nan)
    if (hull := shapes.hull(paths, job.misfit.sonar.select(job.rows), job.grid)) is None:
        raise InputError(
            "no solid's first echoes stand out of the noise in this grid. Check the grid, and `jsas info`."
        )
    looks, reached = shapes.looks(job.misfit.sonar, job.grid), {"": 0.0}
    for axis, name in enumerate("zyx"[-hull.ndim :]):
        for end, sign in ((1, -1), (-2, 1)):
            faced = (looks[:, axis] * sign * np.sign(job.grid.pitch[axis])).max() > 0.95
            reached[name] = max(reached.get(name, 0), faced * (hull.take(end, axis) < 2 * job.pitch).mean())
    return (hull / job.pitch).astype(np.float32), max(reached, key=reached.__getitem__)


def check_suits(recording: Recording, grid: Grid) -> None:
    """Refuses a grid or a track from which no closed surface could come."""
    if grid.relief or min(grid.shape) < 3:
        raise InputError("a surface needs a grid of 3 pixels or more each way, with no height map. Change the grid.")
    elevations = np.rad2deg(np.arcsin(shapes.looks(recording.sonar.select(pings.measured_rows(recording)), grid)[:, 0]))
    if len(grid.shape) == 3 and np.ptp(elevations) < 5:
        raise InputError(
            f"the track has no span of height: it keeps within {np.ptp(elevations):.1f}° of one elevation, "
            "so cannot place a surface in z. Use several heights, or give one `z=…` for an outline."
        )


def _resampled(values: np.ndarray, shape: Any) -> np.ndarray:
    return ndimage.zoom(values, np.divide(shape, values.shape), mode="nearest")


def _mesh(job: _Job, values: np.ndarray, surface: Surface) -> Mesh:
    """On twice the lattice, with its vertices marked as seen or not."""
    fine = job.grid.resampled([2 * n - 1 for n in values.shape[::-1]])
    mesh = Mesh.of_distance(_resampled(values, fine.shape), fine)
    places = (mesh.vertices[:, : values.ndim] - job.grid.positions.reshape(-1, 3)[0, : values.ndim]) / np.array(
        job.grid.pitch
    )[::-1]
    slopes = np.gradient(values, *job.grid.pitch)[::-1]
    normals = np.pad(
        np.stack([ndimage.map_coordinates(own, places.T[::-1], order=1) for own in slopes], 1),
        ((0, 0), (0, 3 - values.ndim)),
    )
    corners = Surface(
        mesh.vertices,
        normals / (np.linalg.norm(normals, axis=1, keepdims=True) + 1e-30),
        np.ones(len(normals)),
        job.pitch,
    )
    facing = parallel.to_host(solid.facing(surface, corners, job.misfit.sonar.select(job.rows), values.ndim == 2))
    return Mesh(mesh.vertices + job.middle, mesh.faces, facing > SEEN)


def fit(
    recording: Recording,
    grid: Grid,
    module: Any,
    steps: int | None,
    seed: int,
    monitor: train.Monitor | None,
    convincing: bool = False,
) -> tuple[Result, Any]:
    """The surface, and the analytic echoes that it would give to every ping.

    If it must be `convincing`, it is refused unless it is thicker than a blur, and predicts most of what is not noise.
    """
    check_suits(recording, grid)
    job, rows = _Job(recording, grid, module, seed, monitor), list[search.Trial]()
    held = np.flatnonzero(job.data.folds(seed).held[0, : len(job.rows), 0])
    fitted = np.setdiff1d(job.rows, held)
    (hull, side), cautions = _hull(job, fitted), tuple[str, ...]()
    border = np.maximum(shapes.border(job.grid) / job.pitch, hull - 1.5).astype(np.float32)

    def attempt(start: np.ndarray, stage: Stage, rounds: int, name: str) -> search.Outcome:
        values, losses = job.run(start, border, [stage] * rounds + SETTLING, fitted, f"trial {len(rows) + 1}")
        outcome = job.scored(values, fitted, held, len(rows))
        rows.append(
            search.Trial(
                f"{name}, pressure {stage.pressure * stage.weight:.2g}",
                stage.weight,
                outcome.error,
                outcome.standard_error,
                len(losses),
            )
        )
        return outcome

    def explained(outcome: search.Outcome) -> float:
        return (1 - outcome.errors.sum()) / max(1 - job.noise, 1e-3) if outcome.lead() > search.CLEAR else 0.0

    def check(outcome: search.Outcome, share: float) -> None:
        if convincing and (explained(outcome) < share or outcome.params.min() > -1.5):
            raise InputError("no smooth solid explains these echoes.")

    check(best := attempt(hull, SINKING[0], 3, "surface from the hull"), EXPLAINED / 2)
    job.stiffness = max(float(best.errors.sum()) / UNEXPLAINED, 1.0)  # a prior weighs in proportion to the noise
    best = min(
        [best, *(attempt(hull, stage, 3, "surface from the hull") for stage in SINKING[1:])], key=lambda own: own.error
    )
    best = min([best, attempt(best.params, SINKING[0], 2, "surface from the best")], key=lambda own: own.error)
    check(best, EXPLAINED)
    last = [stage._replace(steps=-(-steps // len(LAST))) for stage in LAST] if steps else LAST
    values, losses = job.run(best.params, border, last, job.rows, "final fit")
    if side and (explained(best) < EXPLAINED or (values < 0)[shapes.border(job.grid) > -job.pitch].any()):
        cautions += (f"the solid may reach the grid's side in {side}, and be cut off. Widen `{side}=…`.",)
    if explained(best) < EXPLAINED:
        cautions += (
            f"this surface predicts only {explained(best):.0%} of the held-out echoes, so may be far out. The grid may "
            "cut the solid, or hold a floor or clutter; the pings may be too few; or the solid is rough or thin.",
        )

    sonar, surface = job.recording.sonar, Surface.of_distance(values, job.grid)
    across, response = spectra.across_band(sonar, 2 * spectra.half_length(sonar)), job.response(values, job.rows)
    gain = np.interp(across, job.misfit.across, response)
    gain = gain if sonar.basebanded else np.where(np.fft.fftfreq(len(gain)) < 0, np.roll(gain[::-1], 1).conj(), gain)
    taps = parallel.to_host(
        spectra.taps_for(gain * float(job.data.unit) * (2 - np.iscomplexobj(recording.echoes)), not sonar.basebanded)
    )
    echoes = operators.Filter(taps)(solid.simulate_solid(surface, sonar, flat=values.ndim == 2))
    distance, mesh = _resampled(values, grid.shape) * np.float32(job.pitch), _mesh(job, values, surface)
    settings = {
        "reflectivity": "surface",
        "field": own_name(module),
        "steps": len(losses),
        "held_out_db": round(best.error, 2),
    }
    settings |= {"trials": len(rows), "seen": round(float(np.mean(mesh.seen)), 2)}  # type: ignore[arg-type]
    result = Result(
        scene=(1 - abs(distance) / np.abs(grid.pitch).max()).clip(0).astype(np.float32),
        predicted=forming.image_of(recording.replace(echoes=pings.of_kind(echoes, recording.echoes)), grid).values,
        losses=losses,
        settings=settings,
        response=taps,
        distance=distance,
        mesh=mesh,
        cautions=cautions,
        trials=search.Trials(row._replace(chosen=k == best.row) for k, row in enumerate(rows)),
    )
    return result, echoes
