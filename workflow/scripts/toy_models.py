from probegeom.pipeline.jobs import run_task
from probegeom.studies.superposition.experiments import experiment_stage

run_task(snakemake, experiment_stage)
