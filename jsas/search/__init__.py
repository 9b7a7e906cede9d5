"""Chooses among problems by how well each predicts data that it was not fitted to. It knows nothing of sonar.

The rule: `choose` takes the first candidate, in order of preference, whose held-out error is within one standard
error of the least, and `Search.strongest` its strongest weight that is too.
"""

from jsas.search.folds import Folds, of_groups, of_patches
from jsas.search.trials import CLEAR, Candidate, Outcome, Search, Trial, Trials, choose

__all__ = [
    "CLEAR",
    "Candidate",
    "Folds",
    "Outcome",
    "Search",
    "Trial",
    "Trials",
    "choose",
    "of_groups",
    "of_patches",
]
