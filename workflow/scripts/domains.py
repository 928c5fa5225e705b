from probegeom.pipeline.jobs import run_batch
from probegeom.studies.upstream.domains import store_domains

run_batch(snakemake, store_domains)
