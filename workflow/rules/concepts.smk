rule output_space:
    """Load a model once, for its output matrix, its tokens and its final states."""
    input:
        ancient(schedule.needs("output_space")),
    output:
        temp(schedule.receipt("output_space")),
    log:
        schedule.log("output_space"),
    conda:
        "../../environment.yml"
    threads: workflow.cores
    resources:
        **schedule.resources("output_space"),
    params:
        work=schedule.work("output_space"),
    script:
        "../scripts/output_space.py"


rule concepts:
    """Run the experiments on concept directions."""
    input:
        ancient(schedule.needs("concepts")),
    output:
        schedule.record("concepts"),
    log:
        schedule.log("concepts"),
    conda:
        "../../environment.yml"
    resources:
        **schedule.resources("concepts"),
    params:
        work=schedule.work("concepts"),
    script:
        "../scripts/concepts.py"
