rule domains:
    """Store the rows of every new domain."""
    input:
        ancient(schedule.needs("domains")),
    output:
        temp(schedule.receipt("domains")),
    log:
        schedule.log("domains"),
    localrule: True
    conda:
        "../../environment.yml"
    params:
        work=schedule.work("domains"),
    script:
        "../scripts/domains.py"


rule extract:
    """Load a model once, and extract the domains that lack activations."""
    input:
        ancient(schedule.needs("activations")),
    output:
        temp(schedule.receipt("activations")),
    log:
        schedule.log("activations"),
    conda:
        "../../environment.yml"
    threads: workflow.cores
    resources:
        **schedule.resources("activations"),
    params:
        work=schedule.work("activations"),
    script:
        "../scripts/extract.py"
