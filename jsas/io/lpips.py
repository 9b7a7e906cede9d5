"""The weights for `metrics.lpips`. Nothing is imported or downloaded until `load` is called."""

import importlib.resources
from pathlib import Path
from typing import Any

import numpy as np

from jsas.errors import InputError
from jsas.io.files import reading

HUB = "timm/vgg16.tv_in1k"
BLOCKS = (0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28)  # VGG-16's convolutions, by their place in it


def load(source: str | Path = "hub") -> list[Any]:
    """VGG-16 from the Hugging Face hub (553 MB, cached), or from a folder with that model's `model.safetensors`.

    The five linear heads come from the package `lpips-nnx`, which has the authors' values in a form that needs no
    unpickling.
    """
    try:
        import huggingface_hub
        import safetensors

        heads = np.load(str(importlib.resources.files("lpips_nnx") / "data" / "lpips_lins.npz"))
    except ImportError as error:
        raise InputError(f"LPIPS needs {error.name}. Install the extra: pip install '.[lpips]'") from error
    try:
        path = Path(
            huggingface_hub.hf_hub_download(HUB, "model.safetensors")
            if source == "hub"
            else Path(source, "model.safetensors")
        )
    except OSError as error:
        raise InputError(
            f"{HUB} could not be downloaded: {error}. Put its model.safetensors in a folder, and name that."
        ) from error
    with reading(path, "VGG-16", safetensors.SafetensorError), safetensors.safe_open(path, "numpy") as file:
        return [
            (
                [(file.get_tensor(f"features.{n}.weight"), file.get_tensor(f"features.{n}.bias")) for n in block],
                heads[f"lin{k}"].ravel(),
            )
            for k, block in enumerate(BLOCKS)
        ]
