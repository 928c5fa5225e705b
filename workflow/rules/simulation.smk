# study=simulation: src/probegeom/studies/simulation/.


rule simulate:
    """Score probes on synthetic rows, where the theory's answer is known."""
    output:
        writes("results/simulate"),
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
