"""Users' files to domains: formats to a table, columns to roles, records to rows."""

from probegeom.data.reading.domains import read_domains

__all__ = ["read_domains"]
