"""The report's section on whether input and output statistics are the same correction."""

from probegeom.pipeline.reporting.page import Report, shown
from probegeom.studies.concepts import figures
from probegeom.studies.concepts.sections import metric_row
from probegeom.studies.concepts.steering import TARGET_LOG_ODDS, comparable
from probegeom.studies.concepts.stored import Results


def describe_input_statistics(report: Report, results: Results) -> None:
    report, facts = report, results.facts
    report.heading("Input or output statistics?")
    source = "text that the model sampled" if facts["is_sampled"] else "the start of study.text"
    report.paragraph(
        "The covariance C of final hidden states gives the same inner product as Σ⁻¹ exactly when "
        "ΣC is a multiple of the identity, so that its log-eigenvalues have no spread. C comes "
        f"from {facts['n_states']:,} tokens of {source}, without position 0. Directions that the "
        f"final norm holds constant are left out ({facts['n_constant']} here). The answer holds at "
        "the output layer only, and for this text."
    )
    if facts["n_states"] < facts["n_states_wanted"]:
        report.warning(f"The text is shorter than the {facts['n_states_wanted']:,} tokens wanted.")
    report.paragraph(answer(results))
    caption = (
        "Zero would mean the same correction. The floor compares two half-size estimates of C, "
        "so it overstates the noise in C itself. The identity stands for no correction."
    )
    report.figure("input-spread", figures.spread_figure(metric_row(results, "causal")), caption)
    if len(results.cosines):
        under_c, causal = metric_row(results, "input"), metric_row(results, "causal")
        report.paragraph(
            f"Under C, the concepts' mean |cosine| is {under_c['mean_abs_cosine']:.3f} (causal: "
            f"{causal['mean_abs_cosine']:.3f}), and related concepts are told from separable ones "
            f"with an AUROC of {shown(under_c['related_auroc'])} (causal: "
            f"{shown(causal['related_auroc'])})."
        )
    _describe_steering(report, results)


def answer(results: Results) -> str:
    causal = metric_row(results, "causal")
    spread, floor, rotated = causal["spread"], causal["spread_floor"], causal["spread_rotated"]
    if spread <= floor:
        verdict = "This much text cannot tell input from output statistics"
    else:
        verdict = "Input and output statistics are not the same correction"
    return (
        f"{verdict}: the spread is {spread:.2f}, against a noise floor of {floor:.2f}, "
        f"{rotated:.2f} for an unrelated C and {causal['spread_identity']:.2f} for no correction."
    )


def _describe_steering(report: Report, results: Results) -> None:
    every, steering = results.steering, comparable(results.steering)
    if failed := list(dict.fromkeys(every["concept"][every["kl"].isna()])):
        report.warning(
            "Left out of the steering comparison, since some vector did not raise the log-odds "
            f"of held-out pairs: {', '.join(failed)}."
        )
    if steering.empty:
        return
    report.paragraph(
        f"Each of {steering['concept'].nunique()} concepts is steered with a direction from half "
        f"of its pairs, until the other half's log-odds rise by {TARGET_LOG_ODDS:g} on average. "
        "Off-target change is the mean absolute change in the log-odds of separable concepts; "
        "the KL divergence of the next token is averaged over built-in contexts."
    )
    table = {metric: {"Vector": name} for metric, name in figures.VECTOR_NAMES.items()}
    for column, label in ("off_target", "off-target change"), ("kl", "KL divergence"):
        values = steering.pivot(index="concept", columns="metric", values=column)
        winners = values.dropna().idxmin(axis=1)
        for metric, row in table.items():
            row[f"Median {label}"] = shown(float(values[metric].median()))
            row[f"Concepts with least {label}"] = str((winners == metric).sum())
    report.table(table.values())
    caption = "Side effects at an equal intended effect. Grey lines are concepts; blue, the median."
    report.figure("input-steering", figures.steering_figure(steering), caption)
