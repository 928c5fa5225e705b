from probegeom.pipeline.jobs import run_task
from probegeom.studies.reporting import report_stage

run_task(snakemake, report_stage)
