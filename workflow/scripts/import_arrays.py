from probegeom.pipeline.jobs import run_batch
from probegeom.studies.upstream.imports import import_arrays

run_batch(snakemake, import_arrays)
