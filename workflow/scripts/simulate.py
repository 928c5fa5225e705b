from probegeom.pipeline.jobs import run_task
from probegeom.studies.simulation.stages import simulate_stage

run_task(snakemake, simulate_stage)
