from probegeom.pipeline.jobs import run_batch
from probegeom.studies.concepts.output_space import output_space_stage

run_batch(snakemake, output_space_stage)
