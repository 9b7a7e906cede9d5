"""Runs one jsas command over a grid of flag values, and gathers one CSV.

    python experiments/sweep.py --vary='method=inr tv' --vary='seed=0 1' --out=runs -- deconvolve scan.h5

Each run has its own process, and is named by its command line, so a finished one is never repeated.
"""

import hashlib
import itertools
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from absl import app, flags

from jsas import io, metrics
from jsas.cli import options
from jsas.errors import JsasError
from jsas.io import report, writing

VARY = flags.DEFINE_multi_string("vary", [], "NAME=VALUE VALUE ...: a flag, and its values with spaces between them.")
SHARD = flags.DEFINE_integer("shard", 0, "Which share of the runs to do, from 0.", lower_bound=0)
SHARDS = flags.DEFINE_integer("shards", 1, "How many shares there are.", lower_bound=1)
OUT = flags.DEFINE_string("out", "results/sweep", "The folder for the results, the logs and sweep.csv.")
TRUTH = flags.DEFINE_string("truth", None, "An image or a simulated recording, to add PSNR and SSIM against.")
OVERWRITE = flags.DEFINE_bool("overwrite", False, "Replace a sweep.csv that is not an earlier result.")
GATHER = flags.DEFINE_bool("gather", False, "Run nothing; only write sweep.csv.")
flags.register_validator(
    "vary", lambda axes: all(axis.partition("=")[2].strip() for axis in axes), "takes NAME=VALUE VALUE ..."
)


def runs(command: list[str]) -> dict[Path, tuple[dict[str, str], list[str]]]:
    """For each result's path, its varied flags and its command line."""
    axes = {name.strip("- "): shlex.split(values) for name, _, values in (axis.partition("=") for axis in VARY.value)}
    found = {}
    for values in itertools.product(*axes.values()):
        varied = dict(zip(axes, values, strict=True))
        line = [*command, *(f"--{name}={value}" for name, value in sorted(varied.items()))]
        words = "\0".join(flags.FLAGS.read_flags_from_files(line))  # so that an edited flagfile is a new run
        found[Path(OUT.value, hashlib.sha256(words.encode()).hexdigest()[:12] + ".h5")] = varied, line
    return found


def outcome(path: Path) -> dict[str, Any]:
    """A run's state, and what it chose and scored."""
    if not path.exists():
        failure = path.with_suffix(".failed")
        return {"status": "failed", "error": failure.read_text()} if failure.exists() else {"status": "not run"}
    row = {"status": "done", **io.read_attributes(path).get("settings", {})}
    if TRUTH.value:
        scene, truth = (io.read_scene(source).values for source in (path, TRUTH.value))
        if scene.shape == truth.shape:
            row |= {"PSNR": float(metrics.psnr(scene, truth)), "SSIM": float(metrics.ssim(scene, truth))}
    return row


def sweep(argv: list[str]) -> None:
    """Does this shard's runs, then gathers every shard's."""
    if len(argv) < 2 or SHARD.value >= SHARDS.value:
        raise app.UsageError("Put a jsas command after --, and keep --shard below --shards.")
    planned, failures = runs(argv[1:]), 0
    writing.claim(f"{OUT.value}/sweep.csv", report.KIND, OVERWRITE.value)
    Path(OUT.value).mkdir(parents=True, exist_ok=True)
    for path, (_, line) in [] if GATHER.value else list(planned.items())[SHARD.value :: SHARDS.value]:
        if path.exists():
            print("already done:", shlex.join(line), flush=True)
            continue
        with path.with_suffix(".log").open("w") as log:
            command = [sys.executable, "-m", "jsas", *line, f"--out={path}"]
            code = subprocess.run(command, stdout=log, stderr=log, check=False).returncode
        if code:
            failures += 1
            path.with_suffix(".failed").write_text(
                f"exit {code}: {path.with_suffix('.log').read_text().strip()[-300:]}"
            )
        print("failed:" if code else "done:", shlex.join(line), flush=True)
    rows = [
        {**varied, **outcome(path), "file": path.name, "command": shlex.join(["jsas", *line])}
        for path, (varied, line) in planned.items()
    ]
    report.write_csv(Path(OUT.value, "sweep.csv"), rows, OVERWRITE.value)
    sys.exit(bool(failures))


def main(argv: list[str]) -> None:
    """Reports a failure in words."""
    try:
        flags.FLAGS["out"].parse(str(writing.local(OUT.value)))
        sweep(argv)
    except JsasError as error:
        sys.exit(options.as_flags(str(error)))


if __name__ == "__main__":
    app.run(main)
