from probegeom.pipeline.jobs import run_task
from probegeom.studies.budget.stages import few_labels_stage

run_task(snakemake, few_labels_stage)
