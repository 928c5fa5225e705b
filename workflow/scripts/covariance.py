from probegeom.pipeline.jobs import run_task
from probegeom.studies.transfer.stages import covariance_stage

run_task(snakemake, covariance_stage)
