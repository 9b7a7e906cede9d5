"""Fields: Flax modules from coordinates in [0, 1] to reflectivity, and the means to lay them over a grid."""

from jsas.fields.field import Field, check_suits, is_complex, unit_coordinates
from jsas.fields.modules import (
    MODULES,
    DeepImagePrior,
    FourierMLP,
    GridMLP,
    HashGrid,
    Pixels,
    Siren,
    interpolate,
    named,
)

__all__ = [
    "MODULES",
    "DeepImagePrior",
    "Field",
    "FourierMLP",
    "GridMLP",
    "HashGrid",
    "Pixels",
    "Siren",
    "check_suits",
    "interpolate",
    "is_complex",
    "named",
    "unit_coordinates",
]
