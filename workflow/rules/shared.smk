# The stages that studies of activations share: src/probegeom/stages/.


rule domains:
    """Store the rows of each domain, from the built-in tables or the user's files."""
    output:
        writes("results/domains"),
    log:
        plan.log(),
    localrule: True
    conda:
        "../envs/probegeom.yaml"
    script:
        "../scripts/job.py"


rule fetch_model:
    """Download models on the submitting host, so that compute nodes need no network."""
    output:
        writes("results/models"),
    log:
        plan.log(),
    localrule: True
    conda:
        "../envs/probegeom.yaml"
    script:
        "../scripts/job.py"


rule extract:
    """Load a model once, and store the activations of each domain at each layer."""
    input:
        rows=reads("results/domains"),
        model=reads("results/models"),
    output:
        writes("results/activations"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    threads: workflow.cores
    resources:
        **plan.gpu_resources,
    script:
        "../scripts/job.py"


rule import_arrays:
    """Take in activations and probes that were made elsewhere."""
    input:
        rows=reads("results/domains"),
    output:
        writes("results/imported"),
    log:
        plan.log(),
    localrule: True
    conda:
        "../envs/probegeom.yaml"
    script:
        "../scripts/job.py"


rule probe:
    """Train each domain's probes, for every layer and split."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
    output:
        writes("results/probe"),
    log:
        plan.log(),
    group:
        "fit"
    conda:
        "../envs/probegeom.yaml"
    resources:
        **plan.resources,
    script:
        "../scripts/job.py"


rule covariance:
    """Decompose each domain's covariance, for every layer, split and scope."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations", "results/imported"),
    output:
        writes("results/covariance"),
    log:
        plan.log(),
    group:
        "fit"
    conda:
        "../envs/probegeom.yaml"
    resources:
        **plan.resources,
    script:
        "../scripts/job.py"
