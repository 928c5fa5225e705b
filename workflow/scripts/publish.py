from probegeom.pipeline.adapter.worker import publish_study

publish_study(snakemake)
