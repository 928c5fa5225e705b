"""`probegeom carry`: write a detector for another model, and say what to expect of it."""

import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from probegeom import load_detector
from probegeom.activations.settings import RUNNING
from probegeom.cli.arguments import (
    SCORING_KEYS,
    add_scoring_options,
    as_command,
    as_paragraph,
    as_paragraphs,
    joined_files,
    read_settings,
    scoring_options,
)
from probegeom.cli.calibrate import add_rate_option, threshold_in_words
from probegeom.cli.fit import expectations_in_words
from probegeom.detection.detector import ResultWarning
from probegeom.detection.detector_file import objection_to_detector
from probegeom.errors import InputError, printable
from probegeom.outputs import claim


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument("detector", type=Path, metavar="DETECTOR", help="a file that `fit` wrote")
    command.add_argument(
        "path", metavar="ROWS", help="text like that to be scored; no labels needed"
    )
    add_scoring_options(command)
    command.add_argument(
        "--model",
        required=True,
        metavar="NAME",
        help="the new model: a folder, or Hub id[@revision]",
    )
    command.add_argument("--base", metavar="NAME", help="its base model, if it is an adapter")
    command.add_argument("--out", type=Path, required=True, help="the new detector")
    command.add_argument("--controls", metavar="FILE", help="harmless rows, to set a threshold on")
    add_rate_option(command, None, "the old threshold's, or 0.05")
    command.add_argument(
        "--layers",
        metavar="A,B",
        help="the new layers to choose among, as in 12,50%%; default: five",
    )
    command.add_argument(
        "--old-model", metavar="NAME", help="the detector's model, if it has moved"
    )
    command.add_argument("--old-base", metavar="NAME", help="likewise, the base of its adapter")


def main(arguments: Namespace) -> None:
    out, controls = arguments.out, arguments.controls
    objection = partial(objection_to_detector, has_threshold=bool(controls))
    inputs = [arguments.detector, arguments.path, controls, *joined_files(arguments)]
    output = claim(out, objection, inputs)
    given = read_settings(arguments.overrides, SCORING_KEYS, "carrying")
    if "name" in given["model"]:
        raise InputError("Name the new model with --model, and drop model.name.")
    running = {key: value for key, value in given["model"].items() if key in RUNNING}
    old_base = {"base": arguments.old_base} if arguments.old_base else {}
    old = load_detector(arguments.detector, model=arguments.old_model, **running | old_base)
    options = given["data"] | given["model"] | ({"base": arguments.base} if arguments.base else {})
    named = {"controls": controls, "fpr": arguments.fpr} | scoring_options(arguments)
    layers = arguments.layers
    if layers and layers not in ("auto", "all"):
        layers = layers.strip("[]").replace(" ", "").split(",")
    with warnings.catch_warnings(action="ignore", category=ResultWarning):  # They are printed.
        new = old.carried(arguments.path, arguments.model, layers=layers, **named, **options)
    output.write(new.file.as_bytes())

    about = new.file.about
    assert about.carried
    lines = [
        f"Wrote {out}. It reads layer {about.layer} of {arguments.model}, and was carried on "
        f"{about.carried.rows:,} rows. On rows that a fit had not seen, it reproduced the old "
        f"scores with a correlation of {about.carried.correlation:.2f}.",
        *expectations_in_words(about.expected),
    ]
    if about.threshold:
        lines += threshold_in_words(about.threshold)
        step, words = "score new rows", ["score", out, "NEW_FILE", "--out", "scores.csv"]
    else:
        step = "set its threshold on harmless rows that are new to it; an old one would not hold"
        words = ["calibrate", out, "HARMLESS_FILE", "--fpr", old.usual_fpr]
    parts = [*map(as_paragraph, lines), *as_paragraphs(new.notes)]
    print(printable("\n\n".join([*parts, f"Next, {step}:\n{as_command(*words)}"])))
