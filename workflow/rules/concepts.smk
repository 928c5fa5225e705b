# study=concepts: src/probegeom/studies/concepts/.


rule output_space:
    """Load a model once, for its output matrix, its tokens and its final states."""
    input:
        model=reads("results/models"),
    output:
        writes("results/output_space"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    threads: workflow.cores
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"


rule concepts:
    """Run the experiments on concept directions."""
    input:
        output_space=reads("results/output_space"),
    output:
        writes("results/concepts"),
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


rule intervene:
    """Add concepts' steering vectors to the model's final states."""
    input:
        model=reads("results/models"),
        output_space=reads("results/output_space"),
        vectors=reads("results/concepts"),
    output:
        writes("results/intervene"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    threads: workflow.cores
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"
