"""Counts the GPU kernels' instructions, which needs no card; then checks and times the kernels on this device."""

import collections
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import common
import jax
import numpy as np
import peers
import timing
from absl import flags

import jsas
from jsas import train
from jsas.kernels import choice, cpu, gpu, model, runs, warps
from jsas.tasks import inr, synthetic

TOOLS = flags.DEFINE_string("tools", None, "The folder in which NVIDIA's ptxas and cuobjdump are installed.")
VARIANTS = {
    "plain": model.Variant(),
    "basebanded": model.Variant(basebanded=True),
    "everything": model.Variant(*[True] * 6),
    "factorised": model.Variant(basebanded=True, fan=5),
}


def machine_code(name: str, card: str) -> list[str]:
    """A plain kernel's instructions, as NVIDIA's assembler makes them."""
    tools, ptx = (
        Path(TOOLS.value or "").resolve() / "nvidia/cu13/bin",
        warps.assembly(name, model.Variant(), warps.Sizes(1024, 8800, 16384, 1))[1],
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(ptx)
        subprocess.run([tools / "ptxas", f"-arch={card}", "k.ptx", "-o", "k.cubin"], cwd=folder, check=True)
        listing = subprocess.check_output(
            [tools / "cuobjdump", "-sass", "k.cubin"], cwd=folder, env={"PATH": str(tools)}, text=True
        )
    return re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", listing)


def turn(code: list[str], needed: dict[str, int]) -> int:
    """The instructions in the shortest turn of any loop that has exactly so many of some kinds."""
    jumps = {k: int(to[1], 16) // 16 for k, line in enumerate(code) if (to := re.search(r"\bBRA\b.*0x(\w+)", line))}
    lengths, goal = [], tuple(needed.values())
    for start in {to for k, to in jumps.items() if to < k}:
        queue, seen = collections.deque([(start, (0,) * len(goal), 0)]), set()
        while queue:
            k, counts, length = queue.popleft()
            if (k, counts) == (start, goal):
                lengths.append(length)
                break
            if (k, counts) in seen or k == len(code) or any(np.greater(counts, goal)):
                continue
            seen.add((k, counts))
            counts = tuple(count + (kind in code[k]) for count, kind in zip(counts, needed, strict=True))
            onward = [] if re.match(r"EXIT|BRA 0x", code[k]) else [k + 1]
            queue.extend((to, counts, length + 1) for to in onward + ([jumps[k]] if k in jumps else []))
    return min(lengths)


def instructions() -> Iterator[dict]:
    """For each pixel-ping, in the inner loop, of a scatter whose run fits its window."""
    for card, name in (("sm_75", "T4"), ("sm_80", "A100"), ("sm_90", "H100")):
        row: dict = {"card": name}
        for kernel, points, access in (
            ("gather", runs.RUN // warps.WARP, {}),
            ("scatter", warps.UNROLL, {"STS": 2 * warps.UNROLL}),
        ):
            code = machine_code(kernel, card)
            for roots, kind in ((1, "monostatic"), (2, "bistatic")):
                row[f"{kernel}, {kind}"] = round(turn(code, {"MUFU.SQRT": roots * points, **access}) / points, 1)
        yield row


def checks() -> Iterator[dict]:
    """Each variant's three kernels against XLA's."""
    for name in common.size(VARIANTS, ["plain"]):
        error = choice.mismatch(gpu if jax.default_backend() == "gpu" else cpu, VARIANTS[name])
        if not error < choice.MISMATCH:
            raise jsas.JsasError(f"the {name} kernels differ from XLA's by {error:.1g}.")
        yield {"variant": name, "relative error": float(f"{error:.1g}")}


def sums() -> Iterator[dict]:
    """On a circle, from an image too small to fill a card to one that does."""
    for side, pings in common.size([(128, 360), (512, 360), (2048, 1024)], [(17, 9)]):
        grid, sonar = common.square(0.3, side), synthetic.turntable(pings)
        found = {name: timing.measure(*job) for name, job in timing.operations(grid, sonar).items()}
        for name, job in {"plain XLA": peers.plain_xla(grid, sonar), "torchbp": peers.torchbp(grid, sonar)}.items():
            if job:
                found[name] = dict.fromkeys(found["backproject"], np.nan) | {
                    "run (ms)": round(1e3 * timing.steady(job), 2)
                }
        for name, own in found.items():
            rate = round(side**2 * pings / max(own["run (ms)"], 0.01) / 1e6, 1)
            yield {"size": f"{side}² × {pings}", "operation": name, **own, "G pixel-pings/s": rate}


def network() -> Iterator[dict]:
    """Adam on the deconvolution paper's network and problem."""
    grid, steps = common.square(0.2, common.size(129, 17)), common.size(4 * train.CHUNK, 1)
    image = jsas.tasks.image(synthetic.observe("rocks", grid, synthetic.turntable(), 20)[0], grid)
    problem, params, _ = inr.problem(image, reflectivity="positive", frequencies=256, width=256)
    optimizer = jsas.optimizers.adam(1e-4)
    yield {"step (ms)": round(1e3 * timing.steady(lambda: train.fit(problem, params, optimizer, steps)) / steps, 2)}


def main() -> None:
    """Writes a table for each part."""
    print(f"{jax.devices()[0].device_kind}, jax {jax.__version__}")
    for part in [instructions] * bool(TOOLS.value) + [checks, sums, network]:
        common.table(part.__name__, list(part()))


if __name__ == "__main__":
    common.run(main)
