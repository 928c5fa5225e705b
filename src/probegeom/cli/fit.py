"""`probegeom fit`: write a detector, and say what to expect of it."""

import re
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from probegeom import fit_detector
from probegeom.cli.arguments import (
    add_new_domain_options,
    as_command,
    as_paragraph,
    as_paragraphs,
    new_domain_options,
)
from probegeom.detection.detector import ResultWarning
from probegeom.detection.detector_file import Expectation, objection_to_detector
from probegeom.errors import InputError, printable
from probegeom.outputs import claim


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "study",
        metavar="STUDY_DIR",
        help="such as results/latest, or a direction's file from study=erasure",
    )
    command.add_argument(
        "path", nargs="?", metavar="FILE", help="new rows to adapt to; labels are optional"
    )
    add_new_domain_options(command)
    command.add_argument("--out", type=Path, required=True, help="such as detector.safetensors")
    command.add_argument(
        "--domains", action="append", metavar="A,B", help="the study's domains to use; default: all"
    )
    command.add_argument(
        "--flag-label", type=int, choices=[1, 0], default=1, help="the label to flag; default: 1"
    )


def main(arguments: Namespace) -> None:
    path, overrides = arguments.path, arguments.overrides
    if path is None and overrides:  # After an option, argparse takes FILE for a setting.
        path, *overrides = overrides
    is_setting = path is not None and re.match(r"(data|model)\.\w+=", path)
    if is_setting or (path is None and (arguments.labels or arguments.domain)):
        raise InputError(
            "--labels, --domain and data. settings are about new rows, so name their FILE first. "
            "To choose among the study's domains, use --domains."
        )
    objection = partial(objection_to_detector, has_threshold=False)
    output = claim(arguments.out, objection, [path, arguments.labels])
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # They are printed.
        detector = fit_detector(
            arguments.study,
            path,
            arguments.labels,
            domains=arguments.domains,
            flag_label=arguments.flag_label,
            **new_domain_options(arguments, overrides),
        )
    output.write(detector.file.as_bytes())

    about = detector.file.about
    lines = [
        f"Wrote {arguments.out}. {about.training} It reads layer {about.layer}, and gives the "
        f"higher score to label {about.flag_label}. Label 1 is {about.label_1}.",
        *expectations_in_words(about.expected),
    ]
    command = as_command("calibrate", arguments.out, "HARMLESS_FILE", "--fpr", 0.05)
    following = f"Next, set its threshold on harmless rows that are new to it:\n{command}"
    parts = [*map(as_paragraph, lines), *as_paragraphs(detector.notes), following]
    print(printable("\n\n".join(parts)))


def expectations_in_words(expectations: Iterable[Expectation]) -> Iterator[str]:
    """Paragraphs. A basis may end with warnings, and each gets its own."""
    for one in expectations:
        ends = "" if one.low is None else f" ({one.low:.2f} to {one.high:.2f})"
        figure = (
            "its AUROC is unknown" if one.auroc is None else f"expect an AUROC of {one.auroc:.2f}"
        )
        yield from re.split(" (?=Warning: )", f"On {one.on}, {figure}{ends}. {one.basis}")
