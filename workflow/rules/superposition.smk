rule toy_models:
    """Train and measure the models of one experiment on superposition."""
    input:
        ancient(schedule.needs("toy_models")),
    output:
        schedule.record("toy_models"),
    log:
        schedule.log("toy_models"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("toy_models"),
    params:
        work=schedule.work("toy_models"),
    script:
        "../scripts/toy_models.py"
