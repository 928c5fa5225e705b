# probegeom score, calibrate and carry with --slurm: src/probegeom/detection/on_cluster.py.


rule score:
    """Load a detector's model, and score a file's rows."""
    input:
        model=reads("results/models"),
    output:
        writes("results/score"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    threads: workflow.cores
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"
