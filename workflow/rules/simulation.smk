rule simulate:
    """Score probes on synthetic rows, where the theory's answer is known."""
    input:
        ancient(schedule.needs("simulate")),
    output:
        schedule.record("simulate"),
    log:
        schedule.log("simulate"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("simulate"),
    params:
        work=schedule.work("simulate"),
    script:
        "../scripts/simulate.py"
