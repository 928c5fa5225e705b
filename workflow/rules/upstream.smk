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


rule fetch_model:
    """Download models on the submitting host, so that compute nodes need no network."""
    output:
        temp(schedule.receipt("models")),
    log:
        schedule.log("models"),
    localrule: True
    conda:
        "../../environment.yml"
    params:
        work=schedule.work("models"),
    script:
        "../scripts/fetch_model.py"


rule import_arrays:
    """Take in activations and probes that were made elsewhere."""
    input:
        ancient(schedule.needs("imported")),
    output:
        temp(schedule.receipt("imported")),
    log:
        schedule.log("imported"),
    localrule: True
    conda:
        "../../environment.yml"
    params:
        work=schedule.work("imported"),
    script:
        "../scripts/import_arrays.py"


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
