from probegeom.pipeline.jobs import run_task
from probegeom.studies.transfer.fit_stages import pooled_stage

run_task(snakemake, pooled_stage)
