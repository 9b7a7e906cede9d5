"""Losses on predictions, and priors on scenes. All have finite gradients at zero."""

from jsas.losses.priors import PRIORS, Prior
from jsas.losses.terms import DataTerm, l1, l2, magnitude, magnitude_l1, power, variance_change

__all__ = ["PRIORS", "DataTerm", "Prior", "l1", "l2", "magnitude", "magnitude_l1", "power", "variance_change"]
