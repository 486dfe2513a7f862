"""Cluster gene-expression time courses with replicates and missing values.

Public names are imported lazily, so that ``genecourse --help`` imports neither Numba nor pandas.
"""

import lazy_loader

from genecourse._version import __version__ as __version__

# __init__.pyi declares the public names, for both lazy_loader and type checkers.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
