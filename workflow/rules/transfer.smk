rule probe:
    """Train one domain's probes, for every layer and split."""
    input:
        ancient(schedule.needs("probe")),
    output:
        schedule.record("probe"),
    log:
        schedule.log("probe"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("probe"),
    params:
        work=schedule.work("probe"),
    script:
        "../scripts/probe.py"


rule covariance:
    """Decompose one domain's covariance, for every layer, split and scope."""
    input:
        ancient(schedule.needs("covariance")),
    output:
        schedule.record("covariance"),
    log:
        schedule.log("covariance"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("covariance"),
    params:
        work=schedule.work("covariance"),
    script:
        "../scripts/covariance.py"


rule compare:
    """Score every probe on every domain, beside each predictor."""
    input:
        ancient(schedule.needs("compare")),
    output:
        schedule.record("compare"),
    log:
        schedule.log("compare"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("compare"),
    params:
        work=schedule.work("compare"),
    script:
        "../scripts/compare.py"


rule pooled_probe:
    """Score on each domain a probe that is trained on all the others."""
    input:
        ancient(schedule.needs("pooled_probe")),
    output:
        schedule.record("pooled_probe"),
    log:
        schedule.log("pooled_probe"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("pooled_probe"),
    params:
        work=schedule.work("pooled_probe"),
    script:
        "../scripts/pooled_probe.py"


rule regress:
    """Regress AUROC on each predictor."""
    input:
        ancient(schedule.needs("regress")),
    output:
        schedule.record("regress"),
    log:
        schedule.log("regress"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("regress"),
    params:
        work=schedule.work("regress"),
    script:
        "../scripts/regress.py"


rule controls:
    """Score shuffled labels, random directions and the wording alone."""
    input:
        ancient(schedule.needs("controls")),
    output:
        schedule.record("controls"),
    log:
        schedule.log("controls"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("controls"),
    params:
        work=schedule.work("controls"),
    script:
        "../scripts/controls.py"
