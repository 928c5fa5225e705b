"""`probegeom fit`: write a detector, and say what to expect of it."""

import re
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from probegeom.cli.arguments import (
    add_new_domain_options,
    as_command,
    as_paragraph,
    read_options,
    slurm_of,
)
from probegeom.detection.detector_file import Expectation, objection_to_detector
from probegeom.detection.fitting import choose_domains, fit
from probegeom.detection.new_domain import open_new_domain
from probegeom.detection.outputs import claim
from probegeom.detection.sheets import with_labels
from probegeom.detection.source import open_for_use
from probegeom.errors import InputError, printable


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
    is_setting = path is not None and re.match(r"data\.\w+=", path)
    if is_setting or (path is None and (arguments.labels or arguments.domain)):
        raise InputError(
            "--labels, --domain and data. settings are about new rows, so name their FILE first. "
            "To choose among the study's domains, use --domains."
        )
    objection = partial(objection_to_detector, has_threshold=False)
    output = claim(arguments.out, objection, [path, arguments.labels])
    options, slurm = read_options(overrides), slurm_of(arguments)
    is_plain = path is None and not arguments.domains
    study = open_for_use(
        arguments.study, arguments.model, arguments.base, slurm=slurm, takes_direction=is_plain
    )
    names = [
        name
        for word in arguments.domains or ()
        for name in ([word] if word in study.probes else word.split(","))
    ]
    members, new = choose_domains(study, names or None), None
    if path is not None:
        new = open_new_domain(study, path, arguments.domain, options, slurm=slurm)
        new, _ = with_labels(new, arguments.labels, study.conventions.spellings)
    file, warnings, notes = fit(study, members, new, arguments.flag_label)
    output.write(file.as_bytes())

    about = file.about
    lines = [
        f"Wrote {arguments.out}. {about.training} It reads layer {about.layer}, and gives the "
        f"higher score to label {about.flag_label}. Label 1 is {about.label_1}.",
        *map(_in_words, about.expected),
        *(f"Note: {note}" for note in notes),
        *(f"Warning: {warning}" for warning in warnings),
        "Next, set its threshold on harmless rows that are new to it:",
    ]
    command = as_command("calibrate", arguments.out, "HARMLESS_FILE", "--fpr", 0.05)
    print(printable("\n\n".join(map(as_paragraph, lines)) + f"\n{command}"))


def _in_words(expected: Expectation) -> str:
    if expected.auroc is None:
        return f"On {expected.on}, its AUROC is unknown. {expected.basis}"
    ends = "" if expected.low is None else f" ({expected.low:.2f} to {expected.high:.2f})"
    return f"On {expected.on}, expect an AUROC of {expected.auroc:.2f}{ends}. {expected.basis}"
