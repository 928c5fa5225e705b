from probegeom.pipeline.jobs import run_task
from probegeom.studies.transfer.fit_stages import probe_stage

run_task(snakemake, probe_stage)
