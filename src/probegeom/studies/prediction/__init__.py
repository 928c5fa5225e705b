"""`probegeom predict`: how a finished study's probes will do on a new domain."""
