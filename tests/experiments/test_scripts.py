import csv
import shutil
from pathlib import Path

import pytest

from tests import rigs


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def script(name, *arguments, code=0):
    return rigs.finish(rigs.python(rigs.ROOT / f"experiments/{name}.py", *arguments), code)


@pytest.mark.parametrize(
    ("name", "flagfile", "tables"),
    [
        ("deconvolution", None, {"psf": 1, "simulated": 5, "real": 1}),
        ("insas", None, {"simulated_by_step": 5, "simulated_overall": 5, "real_overall": 5}),
        pytest.param("conditions", "conditions_reduced", {"psnr": 2, "warm_start": 2}, marks=pytest.mark.slow),
        pytest.param("field_comparison", "field_comparison_reduced", {"fields": 1}, marks=pytest.mark.slow),
        pytest.param("insas_compact", None, {"compact": 3}, marks=pytest.mark.slow),
        pytest.param("regret", None, {"cases": 1, "regret": 3}, marks=pytest.mark.slow),
        pytest.param("focusing", None, {"focusing": 2}, marks=pytest.mark.slow),
        ("benchmark", None, {"peers": 1, "apertures": 1, "operators": 6, "readers": 1, "commands": 1}),
        ("scaling", None, {"scaling": 2}),
        ("card", None, {"checks": 1, "sums": 5, "network": 1}),
    ],
)
def test_quick_mode_writes_its_tables_and_figures(here, name, flagfile, tables):
    folder = rigs.write_turntable(here / "scan")
    flags = [f"--flagfile={rigs.ROOT}/experiments/flags/{flagfile}.flags"] if flagfile else []
    script(name, "--quick", f"--recording={folder}", "--out=out", *flags)
    assert {table: len(rows(f"out/{table}.csv")) for table in tables} == tables
    assert all(Path(f"out/{table}.md").exists() for table in tables) and "--quick" in Path("out/run.flags").read_text()
    assert name in ("benchmark", "scaling", "card", "insas_compact") or list(Path("out").glob("*.png"))


def test_strip_map_targets_reach_their_theoretical_resolution(here):
    script("stripmap", "--quick", "--out=out")
    (row,) = ({name: float(value) for name, value in row.items() if name != "seal"} for row in rows("out/stripmap.csv"))
    assert (row["along (mm)"], row["across (mm)"]) == pytest.approx(
        (row["theory along"], row["theory across"]), rel=0.05
    )
    assert row["peak"] == pytest.approx(1, abs=0.02)


@pytest.mark.slow
def test_a_sweep_is_sharded_survives_a_failure_and_repeats_nothing(here):
    shutil.copy(rigs.ROOT / "data/can.h5", here)
    sweep = ["sweep", "--vary=method=clip bogus wiener", "--truth=can.h5", "--shards=2", "--out=runs"]
    script(*sweep, "--shard=1", "--", "deconvolve", "can.h5", code=1)
    assert [row["status"] for row in rows("runs/sweep.csv")] == ["not run", "failed", "not run"]
    script(*sweep, "--shard=0", "--", "deconvolve", "can.h5")
    assert script(*sweep, "--shard=0", "--", "deconvolve", "can.h5").count("already done") == 2
    clip, bogus, wiener = rows("runs/sweep.csv")
    assert (
        float(clip["PSNR"]) > 15 and "choose from" in bogus["error"] and wiener["command"].endswith("--method=wiener")
    )
    assert Path("runs", wiener["file"]).exists()
