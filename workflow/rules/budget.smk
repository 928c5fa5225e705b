# study=budget: src/probegeom/studies/budget/.


rule few_labels:
    """Predict each domain's AUROCs from a few of its labels, its family held out."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
        probes=reads("results/probe"),
    output:
        writes("results/few_labels"),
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


rule adaptation:
    """Adapt, pick or train a probe from a few of each domain's labels, its family held out."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
        probes=reads("results/probe"),
    output:
        writes("results/adaptation"),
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


rule few_rows:
    """Regress AUROC on the Mahalanobis cosine, with covariances from a few rows."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
        probes=reads("results/probe"),
    output:
        writes("results/few_rows"),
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
