import re
import shutil

import jax
import numpy as np
import pytest

import jsas
from jsas import diagnostics
from jsas.errors import InputError, InputWarning
from jsas.io import read_recording
from tests import oracle, rigs

GRID = jsas.Grid.from_extent((-0.04, 0.04), (-0.04, 0.04), (41, 41))
TARGET = 15, 30  # the pixel at (0.02, -0.01)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return rigs.write_turntable(tmp_path_factory.mktemp("table") / "clean")


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return rigs.write_turntable(tmp_path_factory.mktemp("table") / "empty", target=None, drift=1.0)


@pytest.fixture
def folder(clean, tmp_path):
    return shutil.copytree(clean, tmp_path / "scan")


def image(recording):
    return abs(np.asarray(jsas.tasks.image(recording, GRID).values))


def edit(folder, change, names="*.csv"):
    for path in folder.glob(names):
        path.write_bytes(change(path.read_text()).encode())


@pytest.mark.parametrize("channel", [[1], [2], [1, 2]])
def test_the_target_is_imaged_where_it_is_despite_the_airs_drift(clean, empty, channel):
    recording = read_recording(clean, background=empty, channel=channel)
    found = image(recording)
    assert recording.sonar.pings == 24 * len(channel)
    assert np.unravel_index(found.argmax(), found.shape) == TARGET and found.max() == pytest.approx(0.02, rel=0.1)
    assert found[20, 20] < 0.3 * found.max()  # plain subtraction leaves rings here, brighter than the target


def test_a_centred_target_survives_unless_the_mean_is_removed(tmp_path, empty):
    centred = rigs.write_turntable(tmp_path / "centred", target=(1e-9, 0))
    assert image(read_recording(centred, background=empty))[20, 20] == pytest.approx(0.02, rel=0.15)
    assert image(read_recording(centred, remove_mean=True))[20, 20] < 1e-4


def rows_reversed(text):
    header, *rows = text.splitlines()
    return "\n".join([header, *rows[::-1]])


def timed(text, step=1e-5):
    return "\n".join(f"{n * step:.6f},{line}" for n, line in enumerate(text.splitlines()))


@pytest.mark.parametrize(
    ("names", "change"),
    [
        ("[FW]*.csv", timed),
        ("Flight*", lambda text: "t (ms),Ch 0,Ch 1\n" + timed(text, 1e-2)),
        ("Flight*", lambda text: "Mic 2,Mic 1\n" + re.sub(r"(.*),(.*)", r"\2,\1", text)),
        ("Sys*", lambda text: text.replace("Fs,100.000000E+3", "Fs (kHz),100")),
        ("Sys*", lambda text: text.replace("Speaker y,-5.000000E-01", "Speaker y,-500,mm")),
        ("Coord*", lambda text: text.replace("Height", "Height [m]").replace(",150.000,20.", ",0.150,20.")),
    ],
)
def test_stated_units_and_extra_columns_are_heeded(folder, clean, names, change):
    edit(folder, change, names)
    assert_same(folder, clean)


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"[^,\n]+", lambda cell: f'"{cell[0].replace(".", ",")}"', text),
    "upper case": str.upper,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n", 3) + ",,\n \n",
    "title": lambda text: "Run 7, cork; 2021-05-04\n\n" + text,
    "trailing commas": lambda text: text.replace("\n", ",\n"),
    "spaces": lambda text: text.replace(",", " , "),
}


def assert_same(folder, clean):
    found, truth = read_recording(folder), read_recording(clean)
    for a, b in zip(*map(jax.tree.leaves, (found, truth)), strict=True):
        np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them(folder, clean, how):
    edit(folder, SAVED[how])
    assert_same(folder, clean)


def test_order_case_and_stray_files_do_not_matter_and_nothing_is_written(folder, clean):
    edit(folder, rows_reversed, "[CS]*.csv")
    edit(folder, lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()), "[CS]*.csv")
    (folder / "SysParams.csv").rename(folder / "sysparams.CSV")
    (folder / "Flight-000002.csv").rename(folder / "flight-2.csv")
    for name in ("Flight-000003 - Copy.csv", "._Flight-000004.csv", "Thumbs.db"):
        (folder / name).write_bytes(b"\0\1")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert_same(folder, clean)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_holes_in_the_log_are_reported_and_bridged(folder, clean):
    (folder / "Flight-000005.csv").unlink()
    edit(folder, lambda text: text.replace("15.000,150.000,20.000", "15.000,150.000,0.000"), "Coordinates.csv")
    with pytest.warns(InputWarning) as heard:
        recording = read_recording(folder)
    assert "`Temp` for flights 2" in str(heard[0].message) and "no file for flights 5" in str(heard[1].message)
    assert np.flatnonzero(~recording.measured).tolist() == [4]
    np.testing.assert_allclose(recording.sonar.sound_speed, 343.4)


def test_several_heights_and_waveforms(tmp_path):
    scene, empty = (
        rigs.write_turntable(tmp_path / name, (100, 200), 2, pings=12, **kw)
        for name, kw in {"a": {}, "b": {"target": None}}.items()
    )
    with pytest.raises(InputError, match=r"waveforms \[0, 1\].*--waveform"):
        read_recording(scene)
    recording = read_recording(scene, waveform=1, background=empty)
    np.testing.assert_allclose(np.unique(recording.sonar.tx[:, 2]), [0.2075, 0.3075])
    assert recording.sonar.band()[1] < 26e3 and image(recording)[TARGET] == pytest.approx(0.02, rel=0.05)


def test_zeros_are_refused_by_name_and_flags_supply_them(folder, clean):
    edit(folder, lambda text: re.sub(r"((Speaker|Mic\d) .),.*", r"\1,0.0", text), "SysParams.csv")
    edit(folder, lambda text: text.replace("150.000,20.000", "150.000,0.000"), "Coordinates.csv")
    with pytest.raises(InputError, match=r"(?s)`Speaker x`.*--speaker.*`Mic1 x`.*--mic.*`Temp`.*--temperature"):
        read_recording(folder)
    given = read_recording(folder, speaker=[0, -0.5, 0.285], mic=[0, -0.51, 0.247], temperature=20)
    assert oracle.error_db(image(given), image(read_recording(clean))) < -80


def test_the_second_dialect_builds_its_pulse_from_the_parameters(folder, clean):
    (folder / "Waveforms.csv").unlink()
    edit(folder, lambda text: text + "Fstart,30E+3\nFstop,10E+3\nDuration,400E-6\nWindow %,10\n", "SysParams.csv")
    edit(folder, lambda text: re.sub(r",[^,\n]*\n", "\r\n", text), "[FC]*.csv")
    assert oracle.error_db(image(read_recording(folder)), image(read_recording(clean))) < -50
    with pytest.raises(InputError, match="1 microphone column"):
        read_recording(folder, channel=[2])


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (
            "Flight-000007.csv",
            lambda text: text[: text.index("\n", 999) + 1],
            r"Flight-000007.csv has \d+ samples.* 500",
        ),
        ("Flight-000007.csv", lambda text: text + "nan,1\n", r"Flight-000007.csv, line 501"),
        ("Flight-000007.csv", lambda text: "nan,nan\n" + text, r"Flight-000007.csv, line 1"),
        ("Flight-000007.csv", lambda text: "1,234\n" * 500, "one number or two"),
        ("Flight-000007.csv", lambda text: "", "holds no numbers"),
        ("Coordinates.csv", lambda text: text.replace("\n2.000", "\n1.000"), "flight 1 twice"),
        ("Coordinates.csv", lambda text: text.replace("Angle", "Turn"), "`Angle`"),
        ("Coordinates.csv", lambda text: text.replace(",20.000,0", ",68.000,0"), "not air in °C"),
        ("Coordinates.csv", lambda text: text.replace("Height", "Height (turns)"), "must be in mm"),
        ("Coordinates.csv", lambda text: text.replace("Height", "Heigth"), "`Height`"),
        ("SysParams.csv", lambda text: text.replace("Fs,", "Rate,"), "no row `Fs`.*--sample_rate"),
        ("SysParams.csv", lambda text: text.replace("Delay", "Delay (ms)"), "must be in samples"),
        ("Coordinates.csv", lambda text: text.replace("Waveform", "Wavefrom"), "Wavefrom"),
        ("Coordinates.csv", lambda text: text.replace(",150.000,20.", ",0.150,20."), r"Height \(m\)"),
        ("Flight-000007.csv", lambda text: timed(text, 2e-5), "time column"),
        ("SysParams.csv", lambda text: text.replace(".", ","), "decimal point"),
        ("SysParams.csv", lambda text: "\0".join(text), "UTF-8"),
    ],
)
def test_faults_are_named(folder, name, change, words):
    edit(folder, change, name)
    with pytest.raises(InputError, match=words):
        read_recording(folder)


def test_a_wrong_background_or_delay_is_noticed(clean, folder):
    edit(folder, lambda text: "\n".join(text.splitlines()[::-1]), "Flight*")
    with pytest.warns(InputWarning, match="does not match"):
        read_recording(clean, background=folder)
    assert diagnostics.examine(read_recording(clean)).messages() == []
    assert "direct path arrives +12" in diagnostics.examine(read_recording(clean, group_delay=50)).messages()[0]


def test_the_real_cut_out_agrees_between_its_microphones(data):
    scene, grid = data / "airsas/cutout_20k", jsas.Grid.from_extent((-0.15, 0.15), (-0.15, 0.15), (151, 151))
    images = [
        abs(jsas.tasks.image(read_recording(scene, background=f"{scene}_background", channel=[c]), grid).values)
        for c in (1, 2)
    ]
    assert jsas.metrics.coherence(*images) > 0.9
    for options in ({}, {"background": f"{scene}_background"}):
        assert diagnostics.examine(read_recording(scene, **options)).messages() == []
    rows, columns = np.nonzero(images[1] > 0.4 * images[1].max())
    assert (2e-3 * np.ptp(columns), 2e-3 * np.ptp(rows)) == pytest.approx((0.085, 0.21), abs=0.015)


def test_the_real_uncalibrated_folder_is_refused_until_it_is_described(data):
    with pytest.raises(InputError, match="Speaker x"):
        read_recording(data / "airsas/uncalibrated")
    recording = read_recording(
        data / "airsas/uncalibrated", speaker=[0, -0.63, 0.23], mic=[0, -0.63, 0.22], sound_speed=344.351
    )
    np.testing.assert_allclose(np.hypot(*recording.sonar.tx[:, :2].T), 0.63)
