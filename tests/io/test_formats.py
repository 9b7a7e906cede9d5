import csv
import errno
from unittest.mock import ANY

import h5py
import jax
import numpy as np
import pytest
from PIL import Image as Pictures
from scipy import io as matlab

import jsas
from jsas import fields, io
from jsas.io import hdf5, report, schema
from tests import rigs


def assert_equal(a, b):
    jax.tree.map(np.testing.assert_array_equal, a, b)


@pytest.mark.parametrize("kind", rigs.KINDS)
def test_recordings_and_images_round_trip_exactly(tmp_path, kind):
    grid, sonar = rigs.rig(kind)
    measured = np.arange(11) != 4
    recording = jsas.Recording(rigs.noise((11, sonar.samples)) * measured[:, None], sonar, measured)
    image = jsas.Image(
        rigs.noise(grid.shape) * (rigs.noise(grid.shape).real > 0), grid, sonar, rigs.noise(grid.shape).real > 0
    )
    io.write_recording(tmp_path / "r.h5", recording)
    io.write_image(tmp_path / "i.h5", image)
    assert_equal((io.read_recording(tmp_path / "r.h5"), io.read_image(tmp_path / "i.h5")), (recording, image))


def by_hand(path, **changes):
    """Format version 1, as the docs give it, with nothing optional. Every later release must read it."""
    arrays = {
        "echoes": np.ones((3, 8), np.int16),
        "sonar/tx": np.eye(3),
        "sonar/rx": np.eye(3),
        "sonar/pulse": [1.0, -1],
    }
    with h5py.File(path, "w") as file:
        file.attrs.update(format=np.bytes_("jsas-recording"), version=changes.pop("version", 1))
        for name, value in (arrays | {"sonar/sound_speed": 343, "sonar/sample_rate": 1e5} | changes).items():
            if value is not None:
                file[name] = value
    return path


def test_a_minimal_file_takes_its_defaults_and_unmeasured_rows_are_ignored(tmp_path):
    recording = io.read_recording(by_hand(tmp_path / "a.h5"))
    assert (recording.sonar.samples, recording.sonar.start_time.tolist(), recording.measured.all()) == (
        8,
        [0, 0, 0],
        True,
    )
    echoes = np.array([[1.0] * 8, [np.nan] * 8, [2.0] * 8])
    assert io.read_recording(by_hand(tmp_path / "a.h5", echoes=echoes, measured=[1, 0, 1])).echoes.sum() == 24


def test_the_example_files_of_format_version_1_open_whole():
    recording, scene = (
        io.read_recording(rigs.ROOT / "data/can.h5"),
        io.read_image(rigs.ROOT / "data/can_deconvolved.h5"),
    )
    assert (recording.sonar.pings, scene.grid.shape, scene.sonar.pings) == (60, (41, 41), 60)
    assert jsas.metrics.psnr(scene.values, io.read_image(rigs.ROOT / "data/can.h5", "scene").values) > 25
    np.testing.assert_allclose(
        io.read_field(rigs.ROOT / "data/can_deconvolved.h5").render().values.clip(0), scene.values, atol=1e-5
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 3}, "version 3.*Upgrade"),
        ({"sonar/pulse": None}, "no `pulse`"),
        ({"sonar/tx": np.full((3, 3), np.nan)}, "`tx` has a NaN"),
        ({"sonar/tx": np.zeros((3, 3)), "sonar/rx": np.zeros((3, 3))}, "not measured"),
        ({"echoes": np.ones((2, 8))}, "`echoes` has 2 rows, but `tx` has 3"),
        ({"echoes": np.full((3, 8), np.inf)}, "`echoes` has a NaN or an infinity in row 0"),
        ({"sonar/sound_speed": [343, 343]}, "`sound_speed` has 2 values, but `tx` has 3"),
        ({"sonar/sound_speed": 0}, "above 0"),
        ({"sonar/sample_rate": "fast"}, "`sample_rate` holds"),
        ({"sonar/samples": 9}, "`samples` is 9, but `echoes` has 8"),
        ({"sonar/carrier": 2e4}, "basebanded"),
    ],
)
def test_faults_are_named_with_their_file(tmp_path, changes, words):
    with pytest.raises(jsas.InputError, match=rf"a\.h5.*{words}"):
        io.read_recording(by_hand(tmp_path / "a.h5", **changes))


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5"])
def test_arrays_are_read_and_truncated_files_refused(tmp_path, suffix):
    recording, path = rigs.recorded(), tmp_path / f"a{suffix}"
    arrays = {
        name.upper(): value
        for name, value in {"echoes": recording.echoes, **schema.sonar_arrays(recording.sonar)}.items()
    }
    {
        ".npz": lambda: np.savez(path, **arrays),
        ".mat": lambda: matlab.savemat(path, arrays),
        ".h5": lambda: io.write_recording(path, recording),
    }[suffix]()
    assert_equal(io.read_recording(path), recording)
    path.write_bytes(path.read_bytes()[:20000])
    with pytest.raises(jsas.InputError, match=rf"a\{suffix} cannot be read"):
        io.read_recording(path)


def test_matlab_7_3_reverses_axes_and_splits_complex_numbers(tmp_path):
    image = rigs.noise((3, 5))
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["picture"] = np.rec.fromarrays([image.T.real, image.T.imag], names="real,imag")
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.mat").values, image)


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", echoes=np.array([{}], object))
    with pytest.raises(jsas.InputError, match=r"echoes.* not numbers"):
        io.read_recording(tmp_path / "a.npz")


def test_overrides_apply_or_are_refused(tmp_path):
    sonar = io.read_recording(
        by_hand(tmp_path / "a.h5"), temperature=10, rx_shift=[0, 0, 1], beam_width=[90], heading=0
    ).sonar
    assert (sonar.sound_speed[0], sonar.rx[0, 2], sonar.beam.rx_width) == pytest.approx((337.4, 1, np.pi / 2))
    with pytest.raises(jsas.InputError, match="--background does not apply"):
        io.read_recording(tmp_path / "a.h5", background="b")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_pictures_top_row_is_the_highest_y_at_any_depth(tmp_path, dtype):
    Pictures.fromarray((np.array([[1, 0.2], [0, 0]]) * np.iinfo(dtype).max).astype(dtype)).save(tmp_path / "a.png")
    np.testing.assert_allclose(io.read_scene(tmp_path / "a.png").values, [[0, 0], [1, 0.2]], atol=1e-4)


def test_a_full_disk_leaves_the_previous_file_whole(tmp_path, monkeypatch):
    io.write_recording(tmp_path / "a.h5", rigs.recorded())
    before = (tmp_path / "a.h5").read_bytes()

    def full(*_):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(hdf5, "_write_arrays", full)
    with pytest.raises(jsas.JsasError, match="No space left"):
        io.write_recording(tmp_path / "a.h5", rigs.recorded(0))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    "module", [fields.FourierMLP(8, 8, output="gated"), fields.GridMLP((5, 7)), fields.DeepImagePrior((5, 7))]
)
def test_a_field_is_saved_loaded_and_rendered_at_another_resolution(tmp_path, module):
    grid, _ = rigs.rig("map")
    fitted = jsas.tasks.FittedField(*fields.Field.create(module, grid.shape, jax.random.key(0), scale=3.0), grid)
    io.write_image(tmp_path / "a.h5", fitted.render(), jsas.tasks.Result(field=fitted))
    fine = io.read_field(tmp_path / "a.h5").render((13, 9))
    np.testing.assert_allclose(fine.values[::2, ::2], io.read_image(tmp_path / "a.h5").values, atol=1e-5)
    np.testing.assert_allclose(fine.grid.world_bounds(), grid.world_bounds(), rtol=0, atol=1e-6)


def test_text_in_tables_stays_text(tmp_path):
    report.write(tmp_path / "t", [{"file": "=1+cmd|a", "value": -1.5}])
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))[1] == ["'=1+cmd|a", "-1.5", ANY]
    assert (tmp_path / "t.md").read_text().splitlines()[2] == r"| =1+cmd\|a | -1.5 |"
