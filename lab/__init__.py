"""Find the best post-processing for 3D predictions of papyrus surfaces, with the exact competition score."""

import lazy_loader

# Names load on first use, as __init__.pyi lists them: `sheetlab --help` and every worker import this file.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
