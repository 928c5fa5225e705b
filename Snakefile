include: "workflow/Snakefile"


# No output, so that this runs every time: it moves results/latest, syncs MLflow and prints.
rule all:
    input:
        str(launched.invocation.study.record_path),
    log:
        "results/logs/all.log",
    default_target: True
    localrule: True
    conda:
        "environment.yml"
    params:
        tracking=launched.invocation.tracking.model_dump(),
    script:
        "workflow/scripts/publish.py"
