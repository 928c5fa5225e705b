from pathlib import Path

from probegeom.pipeline.publishing import publish

publish(Path(snakemake.input[0]).parent, **snakemake.params.tracking)
