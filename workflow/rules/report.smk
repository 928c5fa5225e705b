# The end of every run: src/probegeom/pipeline/reporting/ and publishing.py.


rule report:
    """Gather all points into results/studies/NAME-KEY."""
    input:
        transfer=reads("results/compare", "results/regress", "results/pooled_probe"),
        scores=reads("results/evaluate"),
        controls=reads("results/controls"),
        probes=reads("results/probe", "results/imported"),
        budget=reads("results/few_labels", "results/adaptation", "results/few_rows"),
        simulation=reads("results/simulate"),
        concepts=reads("results/concepts", "results/intervene"),
        erasure=reads("results/erase", "results/leak", "results/inlp"),
        steering=reads("results/steering_directions", "results/steering_vectors", "results/steer"),
        superposition=reads("results/toy_models"),
        monitors=reads("results/monitors"),
        checkpoints=reads("results/follow"),
    output:
        # `update` keeps Snakemake from deleting a file that the user has edited.
        record=update(plan.study("stage.json")),
        page=update(report(plan.study("report.html"), category="Report")),
        summary=update(report(plan.study("summary.csv"), category="Tables")),
        tables=[update(path) for path in plan.study_files("*.csv")],
        figures=[update(report(path, category="Figures")) for path in plan.study_files("*.png")],
    log:
        plan.log("report"),
    conda:
        "../envs/probegeom.yaml"
    resources:
        **plan.resources,
    script:
        "../scripts/job.py"


rule publish:
    """Do as `all` does, for a target under results/latest."""
    input:
        study=plan.targets,
    output:
        temp(touch(plan.published("{file}"))),
    log:
        plan.log("publish-{file}"),
    localrule: True
    conda:
        "../envs/probegeom.yaml"
    script:
        "../scripts/publish.py"


rule latest:
    """A target such as results/latest/summary.csv. With no action, it deletes no file there."""
    input:
        published=plan.for_latest,
    output:
        plan.latest("{file}"),
    localrule: True


rule outputs:
    """What the library asks for, as `predict` does for a new domain's activations."""
    input:
        plan.targets,
    localrule: True
