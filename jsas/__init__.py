"""Synthetic aperture sonar in JAX."""

import lazy_loader

# Names load on first use, from the list in __init__.pyi, so that `jsas --help` does not import JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
