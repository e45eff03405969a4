"""From an image or data to a score and a signal-to-noise ratio."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
