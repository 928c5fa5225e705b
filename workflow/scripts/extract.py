from probegeom.pipeline.jobs import run_batch
from probegeom.studies.upstream.extract import extract_domains

run_batch(snakemake, extract_domains)
