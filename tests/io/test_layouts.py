"""Recordings as other people save them."""

import h5py
import jax
import numpy as np
import pytest
from scipy import io as matlab

import jsas
from jsas import io
from jsas.cli import main
from jsas.errors import InputWarning
from jsas.tasks import synthetic
from tests import oracle, rigs

TX = jsas.circular_track(5, 0.5)
RX = TX[:, None] + np.arange(4)[:, None] * [0, 0, 0.01]
ECHOES, STARTS = rigs.noise((5, 4, 64)), np.linspace(1e-3, 2e-3, 5)
REST = {
    "pulse": np.asarray(jsas.lfm(duration=2e-4, carrier=2e4)),
    "sample_rate": 1e5,
    "sound_speed": 343,
    "carrier": 2e4,
}
FLAT = {
    "echoes": ECHOES.reshape(20, 64),
    "tx": TX.repeat(4, 0),
    "rx": RX.reshape(20, 3),
    "start_time": STARTS.repeat(4),
}
CUBE = {"echoes": ECHOES, "tx": TX, "rx": RX, "start_time": STARTS}


def saved(path, arrays, reverse=False, attributes=(), **changes):
    arrays = {name: value for name, value in (REST | arrays | changes).items() if value is not None}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".mat" and not reverse:
        matlab.savemat(path, arrays)
    else:
        with h5py.File(path, "w") as file:
            file.attrs.update(attributes)
            for name, value in arrays.items():
                value = np.atleast_2d(value).T if reverse else np.asarray(value)
                split = reverse and np.iscomplexobj(value)
                file[name] = np.rec.fromarrays([value.real, value.imag], names="real,imag") if split else value
                file[name].attrs.update({"MATLAB_class": np.bytes_("double")} if path.suffix == ".mat" else {})
    return path


def assert_right(path, **options):
    found, truth = io.read_recording(path, **options), io.read_recording(saved(path.with_name("truth.npz"), FLAT))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), found, truth)


@pytest.mark.parametrize("arrays", [FLAT, CUBE], ids=["flat", "cube"])
@pytest.mark.parametrize(("name", "reverse"), [("a.npz", 0), ("a.mat", 0), ("a.h5", 0), ("a.mat", 1), ("a.h5", 1)])
def test_every_layout_gives_the_same_recording(tmp_path, arrays, name, reverse):
    assert_right(saved(tmp_path / name, arrays, reverse))
    with io.open_recording(tmp_path / name) as recording:
        np.testing.assert_array_equal(recording.echoes[[9, 3, 4, 5, 9]], FLAT["echoes"][[9, 3, 4, 5, 9]])


def test_spelling_structs_objects_and_stated_units_make_no_difference(tmp_path):
    assert_right(saved(tmp_path / "a.npz", FLAT, start_time=None, startTime=FLAT["start_time"], log=np.array([{}])))
    thing = matlab.matlab.MatlabObject(np.zeros((1, 1), [("a", object)]), "thing")
    assert_right(
        saved(tmp_path / "a.mat", FLAT, rx=None, sonar={"Rx": FLAT["rx"]}, notes={"by": "me", "run": 3}, thing=thing)
    )
    with h5py.File(saved(tmp_path / "a.h5", FLAT, tx=1e3 * FLAT["tx"]), "a") as file:
        file["tx"].attrs["units"] = "mm"
    assert_right(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"start_time": None, "t0": 1.5}, "no `start_time`, but has `t0`"),
        ({"start_time": None, "wait": 1e-3}, "`wait`"),
        ({"start_time": None, "t": 1e-3 + np.arange(64) / 1e5}, "`t`"),
        ({"start_time": None, "setup/start_time": 1e-3}, "`setup/start_time`"),
        ({"start_time": None, "attributes": {"start_time": 1e-3}}, "the attribute `start_time`"),
        ({"rx": None, "phones": FLAT["rx"]}, "no `rx`, but has `phones`"),
        ({"carrier": None, "fc": 2e4}, "no `carrier`, but has `fc`"),
        ({"mask": np.ones(20)}, "no `measured`"),
        ({"sonar/beamwidth": 0.3}, "beam_tx_width"),
        ({"sonar/gain": [1, 2, 3]}, "no part of a sonar"),
    ],
)
def test_no_default_is_taken_in_silence(tmp_path, changes, words):
    with pytest.raises(jsas.InputError, match=words):
        io.read_recording(saved(tmp_path / "a.h5", FLAT, **changes))
    with pytest.warns(InputWarning, match=words):
        io.read_recording(tmp_path / "a.h5", insist=True)


def test_offsets_are_not_taken_for_positions_nor_water_for_air(tmp_path):
    with pytest.raises(jsas.InputError, match="offsets"):
        io.read_recording(saved(tmp_path / "a.npz", CUBE, rx=RX[0] - TX[0]))
    with pytest.raises(jsas.InputError, match="water"):
        io.read_recording(saved(tmp_path / "a.npz", CUBE, sound_speed=1480), temperature=18)


@pytest.mark.parametrize("carrier", [0, 2e4])
def test_compressed_echoes_need_only_their_band(tmp_path, carrier):
    track, rate = jsas.circular_track(40), 4e4 if carrier else 1e5
    delay = 2 * np.linalg.norm(track - [0.011, -0.005, 0], axis=1)[:, None] / 343
    lag = 4e-3 + np.arange(250) / rate - delay
    echoes = np.sinc(2e4 * lag) * (np.exp(-2j * np.pi * 2e4 * delay) if carrier else np.cos(2 * np.pi * 2e4 * lag))
    arrays = {"echoes": echoes, "tx": track, "start_time": 4e-3, "sample_rate": rate, "carrier": carrier, "pulse": None}
    path = saved(
        tmp_path / "a.h5", arrays | {"sonar/band": [1e4, 3e4]}, attributes={"format": "jsas-recording", "version": 2}
    )
    assert jsas.tasks.image(io.read_recording(path), rigs.GRID).values[13, 21] == pytest.approx(1, abs=0.05)


def test_a_gate_keeps_its_part_of_each_record_and_the_same_image(tmp_path):
    sonar = synthetic.turntable(60, start_time=np.linspace(0, 1e-3, 60))
    io.write_recording(tmp_path / "a.h5", recording := rigs.recorded(sonar=sonar))
    gated = io.read_recording(tmp_path / "a.h5", gate=[4e-3, 7e-3])
    assert gated.sonar.samples == 300 and abs(gated.sonar.start_time - 4.005e-3).max() < 6e-6
    assert oracle.error_db(*(jsas.tasks.image(own, rigs.GRID).values for own in (gated, recording))) < -50


def test_info_lists_what_another_file_holds_and_lacks(here):
    matlab.savemat("a.mat", {"exp": {"time_data": np.ones((9, 4)), "fs": 1e5, "tx": np.ones((4, 3))}})
    with pytest.raises(jsas.InputError, match=r"(?s)no `echoes` \(is it `exp/time_data`.*`exp/fs`.*\[9, 4\]"):
        main.run(["info", "a.mat"])


def test_the_real_recordings_of_other_instruments_are_described(data, here, capsys):
    main.run(["info", str(data / "outside/sonardata2.mat")])
    assert "no `sample_rate` (is it `fs`?)" in capsys.readouterr().out
    main.run(["info", str(data / "outside/contact_notch_aluminium.mat")])
    assert "no `echoes` (is it `exp_data/time_data`" in capsys.readouterr().out


def test_a_filled_recording_does_not_flatter_a_later_fit(here):
    io.write_recording("a.h5", rigs.recorded(5))
    fit = [*rigs.FLAGS, "--reflectivity=positive", "--prior=tv", "--weight=0.01"]
    main.run(["fill", "a.h5", "--keep_every=3", "--out=filled.h5", *fit])
    main.run(["convert", "filled.h5", "--out=filled.npz"])
    main.run(["deconvolve", "filled.npz", "--out=after.h5", *fit])
    main.run(["deconvolve", "a.h5", "--keep_every=3", "--out=before.h5", *fit])
    assert io.read_attributes("after.h5")["settings"] == io.read_attributes("before.h5")["settings"]
