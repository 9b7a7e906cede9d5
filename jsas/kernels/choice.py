"""Whether a tuned kernel may run: not if the user forbids it, nor on a card where it has not matched XLA."""

import functools
import importlib.util
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jsas.errors import InputError, KernelWarning
from jsas.kernels import model, xla

SWITCH = "JSAS_KERNELS"
OLDEST = 8  # the compute capability that Pallas's Triton back end needs
OLDER = re.compile(r"\b(T4G?|[VP]100S?|P40?|K80|M60|GTX|RTX 20\d0|Quadro|TITAN)\b")  # where only a name is known
MISMATCH = 1e-2  # rounding gives under 1e-3; one lost write in the problem below gives more than this


def tuned() -> bool:
    """False if the environment has JSAS_KERNELS=xla. It is read when a program is compiled."""
    value = os.environ.get(SWITCH, "").lower() or "tuned"
    if value not in ("tuned", "xla"):
        raise InputError(f"{SWITCH} is '{value}'. Set it to xla or tuned, or unset it.")
    return value == "tuned"


def mismatch(kernels: Any, variant: model.Variant) -> float:
    """The worst relative error of a back end's gather and scatter against XLA's, on a tiny problem.

    Its points fill several tiles and lie within a few table entries, so that writes from different tiles collide.
    """
    rng, length, width, errors = np.random.default_rng(0), 19, 24, []
    points = rng.uniform(-0.01, 0.01, (3, 40 * width)).astype(np.float32)
    traces, values = ((1 + rng.random(n) + 1j * rng.random(n)).astype(np.complex64) for n in ((5, length), 40 * width))
    for apart in (0.0, 0.1):  # monostatic pings have their own kernels
        pings = np.zeros((5, model.COLUMNS), np.float32)
        pings[:, model.TX], pings[:, model.RX], pings[:, model.RX + 1] = -1, -1, apart
        pings[:, model.RATE], pings[:, model.OFFSET], pings[:, model.WAVENUMBER] = 100, 160 + np.arange(5), 3
        pings[:, [model.AXIS, model.TX_LOBE, model.RX_LOBE]] = 1
        for name, data, sizes in (("gather", traces, ()), ("scatter", values, (length,))):
            found, truth = (
                np.asarray(
                    jax.jit(function, static_argnums=range(3, 4 + len(more)))(data, pings, points, variant, *more)
                )
                for function, more in ((getattr(kernels, name), (*sizes, width)), (getattr(xla, name), sizes))
            )
            errors.append(np.linalg.norm(found - truth) / np.linalg.norm(truth))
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


def proven_on_gpu(variant: model.Variant) -> bool:
    """Whether the GPU kernels may run on the cards here, or on the one being compiled for. If not, it says why."""
    target = jax.sharding.get_abstract_mesh().abstract_device
    return _proven(variant, target.device_kind if target else "")


@functools.cache
def _proven(variant: model.Variant, target: str) -> bool:
    if importlib.util.find_spec("jax.experimental.pallas.triton") is None:
        objections = {"this GPU": "this JAX has no Triton back end"}
    elif not _cards():
        objections = {target: f"they need compute capability {OLDEST}.0" if OLDER.search(target) else ""}
    else:
        # This is called while a program is being lowered. A new thread is outside its trace and its mesh.
        with ThreadPoolExecutor(1) as outside:
            objections = {card.device_kind: outside.submit(_objection, card, variant).result() for card in _cards()}
    for kind, objection in objections.items():
        if objection:
            warnings.warn(f"XLA's slower kernels run on {kind}, not the tuned ones: {objection}.", KernelWarning, 2)
    return not any(objections.values())
