"""Whether a tuned kernel may run: not if the user forbids it, nor on a card where it has not matched XLA."""

import functools
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np

from jsas.errors import InputError, KernelWarning
from jsas.kernels import cpu, model, xla

SWITCH = "JSAS_KERNELS"
OLDEST = 7  # the compute capability that the PTX is written for
BATCH = 2**16 - 1  # the most blocks along the third axis of a CUDA grid
MISMATCH = 1e-2  # rounding gives under 1e-3; one lost write in the problem below gives more than this


def tuned() -> bool:
    """False if the environment has JSAS_KERNELS=xla. It is read when a program is compiled."""
    value = os.environ.get(SWITCH, "").lower() or "tuned"
    if value not in ("tuned", "xla"):
        raise InputError(f"{SWITCH} is '{value}'. Set it to xla or tuned, or unset it.")
    return value == "tuned"


def mismatch(kernels: Any, variant: model.Variant) -> float:
    """The worst relative error of a back end's three kernels against XLA's, on a tiny problem.

    It has a batch, several runs and more pings than a warp. Its writes collide, and one run is wider than a window.
    """
    rng, length, width, count, errors = np.random.default_rng(0), 71 * (variant.fan or 1), 24, 35, []
    points = rng.uniform(-0.01, 0.01, (2, 3, 15 * width)).astype(np.float32)
    points[1, 0, :9] = np.linspace(-0.4, 0.4, 9)
    traces, values = (
        (1 + rng.random(n) + 1j * rng.random(n)).astype(np.complex64) for n in ((2, count, length), (2, 15 * width))
    )
    traces = traces.cumsum(2) / length  # smooth, since rounding may put a point on either side of an entry
    row: dict[str, Any] = {
        "tx": [-1, 0, 0.1],
        "rx": [-1, 0, 0.1],
        "rate": [150],
        "offset": [160],
        "wavenumber": [3],
        "axis": [1, 0],
    }
    row |= {"lobes": [1, 2], "view": [0], "absorption": [0.1], "mach": [0.01] * 3, "along": [0.1, 1], "sector": [-1, 1]}
    row |= {"shade": [0, 0, 0, -1, 1], "across": [0.5, 9], "ahead": [1, 0], "last": [variant.fan - 3.01]}
    pings = np.tile(np.hstack([row[name] for name in model.columns(variant)]).astype(np.float32), (2, count, 1))
    pings[..., model.OFFSET] += np.arange(count)
    pings[1, :, 4] += 0.1 * (not variant.fan)  # monostatic pings have their own loops
    jobs: dict[str, tuple] = {"gather": ([traces], {}), "scatter": ([values], {"length": length})}
    for name, (data, sizes) in (jobs if variant.fan else jobs | {"pullback": ([traces, values], {})}).items():
        own = partial(getattr(kernels, name), variant=variant, width=width, **sizes)
        theirs = partial(xla.each, partial(getattr(xla, name), variant=variant, **sizes))
        found, truth = (jax.tree.leaves(jax.jit(function)(*data, pings, points)) for function in (own, theirs))
        errors += [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, truth, strict=True)]
    return float(np.max(errors))


def _objection(card: Any, variant: model.Variant) -> str:
    if float(card.compute_capability) < OLDEST:
        return f"it has compute capability {card.compute_capability}, and they need {OLDEST}.0"
    try:
        from jsas.kernels import gpu

        with jax.default_device(card):
            error = mismatch(gpu, variant)
    except Exception as failure:  # whatever a driver or a compiler raises, XLA can still run
        return f"they failed on it ({type(failure).__name__}: {str(failure).partition(chr(10))[0][:120]})"
    return "" if error < MISMATCH else f"they differ from XLA's by {error:.1g} on a test problem"


def _cards() -> list[Any]:
    """One of each kind in this process. There is none when a program is only compiled for a GPU."""
    return list({card.device_kind: card for card in jax.local_devices() if card.platform == "gpu"}.values())


def back_end(platform: str, variant: model.Variant, batch: int) -> Any:
    """The module of tuned kernels that may run, or None."""
    if not tuned() or platform == "cpu":
        return cpu if tuned() else None
    from jsas.kernels import gpu

    return gpu if batch <= BATCH and _proven(variant._replace(fan=min(variant.fan, 5))) else None


@functools.cache
def _proven(variant: model.Variant) -> bool:
    """Whether the GPU kernels may run on the cards here. If not, it says why."""
    # This is called while a program is being lowered. A new thread is outside its trace and its mesh.
    with ThreadPoolExecutor(1) as outside:
        objections = {card.device_kind: outside.submit(_objection, card, variant).result() for card in _cards()}
    for kind, objection in objections.items():
        if objection:
            warnings.warn(f"XLA's slower kernels run on {kind}, not the tuned ones: {objection}.", KernelWarning, 2)
    return not any(objections.values())
