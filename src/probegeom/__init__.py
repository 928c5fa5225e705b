"""Probe transfer and the geometry of neural representations.

`__init__.pyi` lists the library's whole public surface. Each name loads on first use, so that
importing the package costs nothing and only running a model brings in torch.
"""

from typing import Any


def __getattr__(name: str) -> Any:
    """The first use puts lazy_loader in charge. The tests for a GPU run without it."""
    import lazy_loader

    attached = lazy_loader.attach_stub(__name__, __file__)
    globals().update(zip(("__getattr__", "__dir__", "__all__"), attached, strict=True))
    return globals()[name] if name in globals() else attached[0](name)


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
