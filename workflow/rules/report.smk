rule report:
    """Gather all points into the study's folder."""
    input:
        ancient(schedule.needs("studies")),
    output:
        schedule.record("studies"),
    log:
        schedule.log("studies"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("studies"),
    params:
        work=schedule.work("studies"),
    script:
        "../scripts/report.py"
