"""The built-in true/false domains, generated from templates, fact tables and computation."""

from probegeom.data.builtin.catalogue import BUILTIN_NAMES, builtin_domain

__all__ = ["BUILTIN_NAMES", "builtin_domain"]
