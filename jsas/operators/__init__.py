"""From a scene to data. `sums` and `blur` hold the functions; `algebra` and `aspect` the operators that compose."""

from jsas.operators.algebra import Convolve, DelayAndSum, Filter, Function, Operator, RealPart, Scale, Select, Simulate
from jsas.operators.aspect import AspectDependent
from jsas.operators.factorised import Factorised

__all__ = [
    "AspectDependent",
    "Convolve",
    "DelayAndSum",
    "Factorised",
    "Filter",
    "Function",
    "Operator",
    "RealPart",
    "Scale",
    "Select",
    "Simulate",
]
