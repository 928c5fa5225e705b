# study=steering: src/probegeom/studies/steering/.


rule steering_directions:
    """Find each domain's mean difference, w and Σw, and draw random directions."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations"),
        probes=reads("results/probe", "results/imported"),
    output:
        writes("results/steering_directions"),
    log:
        plan.log(),
    group:
        "analyse"
    conda:
        "../envs/probegeom.yaml"
    resources:
        **plan.resources,
    script:
        "../scripts/job.py"


rule steering_vectors:
    """Scale each direction to the same KL divergences on neutral text."""
    input:
        model=reads("results/models"),
        directions=reads("results/steering_directions"),
    output:
        writes("results/steering_vectors"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    threads: workflow.cores
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"


rule steer:
    """Add and subtract each vector, and measure the log-odds of the prompts' continuations."""
    input:
        model=reads("results/models"),
        vectors=reads("results/steering_vectors"),
    output:
        writes("results/steer"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    threads: workflow.cores
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"
