"""A progress bar for fits. Nothing uses it unless asked."""

from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jsas import train


class Progress(train.Monitor):
    """One bar for each fit, in a terminal or a notebook. `options` go to tqdm."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def begin(self, name: str, state: train.State, steps: int) -> tuple[train.State, None]:
        """Opens the bar."""
        self.bar = tqdm(total=steps, desc=name, unit="step", leave=False, **self.options)
        return state, None

    def advance(self, name: str, state: train.State, losses: np.ndarray) -> None:
        """Moves it."""
        self.bar.set_postfix(loss=f"{losses[-1].mean():.4g}", refresh=False)
        self.bar.update(len(losses) - self.bar.n)

    def end(self, name: str, state: train.State, losses: np.ndarray) -> None:
        """Closes it."""
        self.bar.close()
