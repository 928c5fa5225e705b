# study=superposition: src/probegeom/studies/superposition/.


rule toy_models:
    """Train and measure the models of each experiment on superposition."""
    output:
        writes("results/toy_models"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"
