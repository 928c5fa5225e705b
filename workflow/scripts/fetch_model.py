from probegeom.pipeline.jobs import run_batch
from probegeom.studies.upstream.models import fetch_models

run_batch(snakemake, fetch_models)
