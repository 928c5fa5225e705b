"""The cached stages that studies share, from the rows of a domain to its probes."""
