import warnings

import numpy as np
import pytest
from scipy import signal

import jsas
from jsas import diagnostics, tasks
from jsas.errors import InputWarning
from jsas.tasks import synthetic
from tests import oracle, rigs
from tests.rigs import GRID

BASEBAND = {"sample_rate": 40e3, "carrier": 20e3, "pulse": jsas.lfm(sample_rate=40e3, carrier=20e3), "samples": 300}


def heard(scene="points", snr=20, seed=0, pings=90, basebanded=False, **changes):
    settings = BASEBAND if basebanded else {"pulse": jsas.lfm(), "sample_rate": 1e5, "samples": 700}
    sonar = jsas.Sonar.create(**{"tx": jsas.circular_track(pings), **settings, **changes})
    rng = np.random.default_rng(seed)
    values = {
        "speckle": lambda: rigs.noise(GRID.shape, seed),
        "points": lambda: 1.0 * (rng.random(GRID.shape) < 0.006),
        "plate": lambda: np.pad(np.ones((1, 32)), ((rng.integers(32), 31), (0, 0)))[:32],
        "disc": lambda: 1.0 * (np.hypot(*np.mgrid[-15.5:16, -15.5:16]) < rng.uniform(3, 15)),
    }.get(scene, lambda: jsas.scenes.make(scene, GRID.shape, seed))()
    return synthetic.record(values, GRID, sonar, snr, seed)


@pytest.mark.parametrize("basebanded", [False, True])
@pytest.mark.parametrize("scene", ["speckle", "plate", "disc", *jsas.scenes.NAMES])
def test_sound_recordings_of_any_scene_have_no_fault(scene, basebanded):
    line = jsas.straight_track(90, (-0.6, -0.7, 0.2), (0.6, -0.7, 0.2))
    for seed, snr in enumerate((None, 40, 10, -10, -60)):
        for changes in ({}, {"tx": line}, {"tx": line, "beam": jsas.Beam(np.pi / 2, 0.3, 0.3), "spreading": True}):
            recording = heard(scene, snr, seed, basebanded=basebanded, **changes)
            for kept in (1, 7):
                faults = diagnostics.examine(recording.keeping(np.arange(90) % kept == 0), GRID)
                assert faults.contradictions + faults.cautions == []


@pytest.mark.parametrize("seed", range(5))
def test_noise_of_any_colour_or_step_contradicts_nothing(seed):
    sonar, white = heard(pings=700).sonar, rigs.noise((700, 700), seed).real
    for noise in (white, white.cumsum(1), np.diff(white, prepend=0), white.round(), 1e-20 * white, 1e20 * white):
        assert diagnostics.examine(jsas.Recording.create(noise, sonar), GRID).messages() == []


def with_sonar(recording, **changes):
    return recording.replace(
        sonar=recording.sonar.replace(**{k: f(getattr(recording.sonar, k)) for k, f in changes.items()})
    )


def with_echoes(recording, change):
    return recording.replace(echoes=change(recording.echoes))


def with_ping(change, rows=47):
    recording = heard()
    recording.echoes[rows] = change(recording.echoes[rows])
    return recording


def mm(track):
    return 1e3 * track


SLIPS = {
    "revers": lambda: with_sonar(heard(), pulse=np.flip),
    "reversed": lambda: with_sonar(heard("rocks"), pulse=np.flip),
    "conjugate `echoes`": lambda: with_echoes(heard(basebanded=True), np.conj),
    "swapped": lambda: with_echoes(heard(basebanded=True), lambda e: e.imag + 1j * e.real),
    "negative": lambda: with_sonar(with_echoes(heard("can", basebanded=True), np.conj), pulse=np.conj),
    "compressed already.*band=": lambda: with_echoes(
        heard(), lambda e: np.array(jsas.waveform.matched_filter(e, jsas.lfm()).real)
    ),
    "Check the duration": lambda: with_sonar(heard(), pulse=lambda _: np.asarray(jsas.lfm(duration=1.3e-3))),
    "only for compressed": lambda: with_sonar(
        heard(), pulse=lambda _: jsas.waveform.band_limited_impulse([1e4, 3e4], 1e5)
    ),
    "magnitudes": lambda: with_echoes(heard(snr=40), lambda e: abs(signal.hilbert(e))),
    "time axis": lambda: with_sonar(heard(), pulse=lambda _: np.arange(100) / 1e5),
    "silent part": lambda: with_sonar(heard(snr=None), sound_speed=lambda c: 4 * c),
    "drop=0,1,2,3,4,5,6,7,8,9,10,11`": lambda: with_ping(lambda e: 30 * e.std() * rigs.noise(e.shape).real, slice(12)),
    "drop=0,3,6,9,": lambda: with_ping(lambda e: 30 * e.std() * rigs.noise(e.shape).real, slice(0, None, 3)),
    "echoes lie near": lambda: with_sonar(heard(), pulse=lambda _: np.asarray(jsas.lfm(40e3, 45e3))),
    "Transpose": lambda: with_echoes(heard(pings=700), np.transpose),
    "constant offset": lambda: with_echoes(heard(basebanded=True), lambda e: e + e.std()),
    "carrier=": lambda: with_sonar(heard(basebanded=True), carrier=lambda f: f / 1e3),
    "not in kHz": lambda: with_sonar(heard(), sample_rate=lambda f: f / 1e3),
    "in m/s": lambda: with_sonar(heard(), sound_speed=lambda c: c / 1e3),
    "not mm": lambda: with_sonar(heard(), tx=mm, rx=mm),
    "not degrees": lambda: with_sonar(heard(), tx=lambda x: x / 1e5, rx=lambda x: x / 1e5),
    "not ms": lambda: with_sonar(heard(), start_time=lambda t: t + 4.0),
    "in radians": lambda: with_sonar(heard(), beam=lambda _: jsas.Beam(np.zeros(90), 40.0, 40.0)),
    "outside the record": lambda: with_sonar(heard(), start_time=lambda t: t + 0.2),
    "heading=": lambda: with_sonar(heard(), beam=lambda _: jsas.Beam(np.arange(90) * np.pi / 45, 0.7, 0.7)),
    "drop=47`": lambda: with_ping(lambda e: 30 * e.std() * rigs.noise(e.shape).real),
    "drop=47": lambda: with_ping(lambda e: 10 * e),
    "pings 47 are": lambda: with_ping(lambda e: e + 300 * e.std() * np.eye(1, 700, 520)[0]),
    "drop=40,41,42,43`": lambda: with_ping(lambda e: 30 * e.std() * rigs.noise(e.shape).real, slice(40, 44)),
    "NaNs": lambda: with_ping(lambda e: e * np.nan),
}


@pytest.mark.parametrize("words", SLIPS)
def test_each_slip_is_refused_by_name_by_every_task(words):
    recording = SLIPS[words]()
    for task in (tasks.image, tasks.deconvolve, tasks.fill, tasks.focus):
        with pytest.raises(jsas.InputError, match=f"{words}.*insist=True"):
            task(recording, GRID)


def test_an_offset_in_real_echoes_is_never_signal():
    recording = heard()
    counts = with_echoes(recording, lambda e: (e.astype(float) * 1e4 + 2**31).round().astype(np.uint32))
    assert oracle.error_db(tasks.image(counts, GRID).values / 1e4, tasks.image(recording, GRID).values) < -55


def test_dead_and_clipped_pings_are_named_and_dead_ones_do_not_dim_the_image():
    recording = rigs.recorded()
    recording.echoes[3:33:2] = 0
    recording.echoes[40] = recording.echoes[40].clip(*np.percentile(recording.echoes[40], [4, 96]))
    faults = diagnostics.examine(recording.keeping(np.arange(60) != 8))
    assert [rows.tolist() for rows in (faults.missing, faults.dead, faults.clipped)] == [[8], [*range(3, 33, 2)], [40]]
    with pytest.warns(InputWarning) as cautions:
        image = tasks.image(recording, GRID)
    assert image.sonar.pings == 45 and len(cautions) == 2


def test_clipping_before_the_scene_condemns_no_ping():
    recording = heard()
    recording.echoes[:, 10:110] = (30 * recording.echoes.max() * np.asarray(jsas.lfm())).clip(
        *3 * recording.echoes.max() * np.array([-1, 1])
    )
    assert len(diagnostics.examine(recording).clipped) == 90 and diagnostics.examine(recording, GRID).messages() == []


def test_a_coarse_grid_gets_a_caution_whose_advice_works():
    with pytest.warns(InputWarning, match="fall between.*pixels=22,22"):
        tasks.image(heard(), GRID.resampled((8, 8)))
    with warnings.catch_warnings(action="error"):
        tasks.image(heard(), GRID.resampled((22, 22)))


def test_a_grid_that_touches_a_sensor_keeps_its_scale():
    track = jsas.straight_track(41, (-0.1, 0, 0), (0.1, 0, 0))
    sonar, grid = synthetic.turntable(tx=track, spreading=True), jsas.Grid.from_extent((-0.1, 0.1), (0, 1), (41, 201))
    image = tasks.image(synthetic.record(np.ones(1), np.array([[0, 0.9, 0]]), sonar), grid).values
    assert image[180, 20] == pytest.approx(1, abs=0.02) and abs(image).argmax() == 180 * 41 + 20
