rule few_labels:
    """Predict each domain's AUROCs from a few of its labels, its family held out."""
    input:
        ancient(schedule.needs("few_labels")),
    output:
        schedule.record("few_labels"),
    log:
        schedule.log("few_labels"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("few_labels"),
    params:
        work=schedule.work("few_labels"),
    script:
        "../scripts/few_labels.py"


rule few_rows:
    """Regress AUROC on the Mahalanobis cosine, with covariances from a few rows."""
    input:
        ancient(schedule.needs("few_rows")),
    output:
        schedule.record("few_rows"),
    log:
        schedule.log("few_rows"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("few_rows"),
    params:
        work=schedule.work("few_rows"),
    script:
        "../scripts/few_rows.py"
