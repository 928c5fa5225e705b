from probegeom.pipeline.jobs import run_task
from probegeom.studies.concepts.experiments import concepts_stage

run_task(snakemake, concepts_stage)
