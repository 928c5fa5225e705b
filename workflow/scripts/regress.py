from probegeom.pipeline.jobs import run_task
from probegeom.studies.transfer.stages import regress_stage

run_task(snakemake, regress_stage)
