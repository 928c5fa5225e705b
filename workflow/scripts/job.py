from probegeom.pipeline.adapter.worker import run_job

run_job(snakemake)
