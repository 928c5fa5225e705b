from probegeom.pipeline.jobs import run_task
from probegeom.studies.transfer.stages import compare_stage

run_task(snakemake, compare_stage)
