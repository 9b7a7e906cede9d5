"""The jobs. Each is a short function that picks a field, a forward model and a loss for the one loop."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
