from probegeom.pipeline.jobs import run_task
from probegeom.studies.transfer.fit_stages import controls_stage

run_task(snakemake, controls_stage)
