"""A virtual DAP: write per-PE programs, run them, and count every cycle.

`__init__.pyi` lists the names, and each loads on its first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
