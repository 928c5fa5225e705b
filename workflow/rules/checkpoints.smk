# study=checkpoints: src/probegeom/studies/checkpoints/.


rule follow:
    """Score the frozen, carried and retrained probes on one checkpoint."""
    input:
        rows=reads("results/domains"),
        activations=reads("results/activations"),
        probes=reads("results/probe"),
        tokenizers=reads("results/models"),
    output:
        writes("results/follow"),
    log:
        plan.log(),
    conda:
        "../envs/probegeom.yaml"
    resources:
        **plan.resources,
    script:
        "../scripts/job.py"
