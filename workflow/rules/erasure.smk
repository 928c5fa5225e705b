# study=erasure: src/probegeom/studies/erasure/.


rule erase:
    """Erase each domain's concept, and score every domain's probe, frozen and refitted."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
        probes=reads("results/probe"),
    output:
        writes("results/erase"),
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


rule leak:
    """Measure what an eraser leaves in its own domain, by its rows and its estimator."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
        probes=reads("results/probe"),
    output:
        writes("results/leak"),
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


rule inlp:
    """Find general and specific directions, and save them as probe files."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
        probes=reads("results/probe"),
    output:
        writes("results/inlp"),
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
