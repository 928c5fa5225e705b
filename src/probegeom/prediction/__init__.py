"""A finished study on a new domain: opening both, labelling rows, and ranking the probes."""
