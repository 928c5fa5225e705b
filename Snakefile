include: "workflow/Snakefile"


# No output, so that this runs every time: it moves results/latest, syncs MLflow and prints.
rule all:
    default_target: True
    input:
        str(schedule.study.record_path),
    log:
        "results/logs/all.log",
    localrule: True
    conda:
        "environment.yml"
    params:
        tracking=schedule.tracking.model_dump(),
    script:
        "workflow/scripts/publish.py"
