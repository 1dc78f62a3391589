"""Scorers for four other challenges, one module each."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["lightmycells", "medico", "mlc2014", "picai"])
