"""`probegeom calibrate`: store a threshold in a detector, and say what it promises."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from probegeom.cli.arguments import (
    add_model_options,
    add_scoring_options,
    as_command,
    as_paragraph,
    as_paragraphs,
    open_detector,
    repeated,
)
from probegeom.detection.detector import USUAL_FPR, ResultWarning
from probegeom.detection.detector_file import Threshold, objection_to_detector
from probegeom.errors import printable
from probegeom.geometry.few_labels.calibration import LEVEL
from probegeom.geometry.probes.lengths import FAR_LONGER, ByLength
from probegeom.geometry.probes.thresholds import realised_fpr_range
from probegeom.outputs import claim


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("detector", type=Path, metavar="DETECTOR", help="a file that `fit` wrote")
    command.add_argument("path", metavar="CONTROL", help="harmless rows, as text or activations")
    add_scoring_options(command)
    add_model_options(command)
    add_rate_option(command, USUAL_FPR, str(USUAL_FPR))
    command.add_argument("--out", type=Path, help="default: DETECTOR itself")


def add_rate_option(command: ArgumentParser, default: float | None, shown: str) -> None:
    about = f"the share of harmless rows to flag; default: {shown}"
    command.add_argument("--fpr", type=float, default=default, help=about)


def main(arguments: Namespace) -> None:
    out = arguments.out or arguments.detector
    # DETECTOR itself is checked by reading it, which must follow the claim.
    objection = partial(objection_to_detector, has_threshold=True) if arguments.out else None
    output = claim(out, objection, [arguments.path])
    detector, options = open_detector(arguments)
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # They are printed.
        detector = detector.calibrated(arguments.path, arguments.fpr, strict=False, **options)
    output.write(detector.file.as_bytes())

    threshold = detector.file.about.threshold
    assert threshold
    first, *further = threshold_in_words(threshold)
    lines = [f"Wrote {out}. {first}", *further]
    words = [
        out,
        "NEW_FILE",
        *arguments.overrides,
        *repeated(arguments, "model", "base", "allow-other-model"),
    ]
    page = ["--html", "tokens.html"] if threshold.lengths else []
    command = as_command("score", *words, "--out", "scores.csv", *page)
    parts = [*map(as_paragraph, lines), *as_paragraphs(detector.notes)]
    print(printable("\n\n".join([*parts, f"Next, score new rows:\n{command}"])))


def threshold_in_words(threshold: Threshold) -> list[str]:
    bins = threshold.lengths.bins if threshold.lengths else []
    n_groups = threshold.groups or threshold.controls
    fewest = min((one.groups for one in bins), default=n_groups)
    low, high = map(_percent, realised_fpr_range(fewest, threshold.fpr, LEVEL))
    in_groups = f" in {n_groups:,} groups" if n_groups < threshold.controls else ""
    scores = f"scores by {threshold.combining}" if threshold.aggregate else "scores"
    return [
        f"It flags {scores} above {threshold.value:.4g}, a threshold set on "
        f"{threshold.controls:,} harmless rows{in_groups}.",
        f"On other rows like those, expect at most {_percent(threshold.fpr)} false positives on "
        f"average. The rate of this threshold has a {LEVEL:.0%} range of {low} to {high}, which "
        "more rows would narrow. On rows of another kind it may be anything.",
        *_about_lengths(threshold.lengths),
    ]


def _about_lengths(by_length: ByLength | None) -> Iterator[str]:
    if by_length and len(by_length.bins) > 1:
        spans = ", ".join(f"{one.shortest:,} to {one.longest:,}" for one in by_length.bins)
        yield (
            f"The rate holds apart for rows of {spans} tokens, since an allowance for its length "
            "is taken off each row's score."
        )
    if by_length and by_length.is_maximum:
        limit = FAR_LONGER * by_length.bins[-1].longest
        yield (
            f"A row of over {limit:,} tokens will be neither flagged nor cleared, since no control "
            "is nearly as long."
        )


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
