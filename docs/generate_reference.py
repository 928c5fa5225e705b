"""Write the reference pages that follow from the code. `make docs` runs this."""

import inspect
import re
from argparse import ArgumentParser
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

import probegeom as pg
from probegeom.cli import COMMANDS
from probegeom.data.builtin.catalogue import BUILTIN_NAMES, builtin_domain
from probegeom.data.reading import labels, limits, options
from probegeom.detection.evaluation import Evaluation
from probegeom.detection.watching import Watch
from probegeom.geometry.toy_models.model import ToyModel
from probegeom.prediction.ranking import Prediction
from probegeom.stages.probe_files import SavedProbes

DOCS = Path(__file__).parent
CONF = DOCS.parent / "conf"
RETURNED = (Evaluation, Prediction, SavedProbes, ToyModel, Watch)


def table(header: str, rows: Iterable[Iterable[object]]) -> str:
    lines = [header.split(", "), ["---"] * len(header.split(", ")), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def commands() -> Iterator[str]:
    yield "# Commands"
    yield "`KEY=VALUE` stands for any number of [settings](settings.md)."
    for name, summary in COMMANDS.items():
        parser = ArgumentParser(add_help=False)
        import_module(f"probegeom.cli.{name}").add_arguments(parser)
        usage, rows = ["probegeom", name], []
        for action in parser._actions:
            value = "/".join(map(str, action.choices or [action.metavar or action.dest.upper()]))
            written = " ".join([*action.option_strings, *([value] if action.nargs != 0 else [])])
            rows.append([f"`{written}`", str(action.help).replace("%%", "%")])
            if action.nargs in ("?", "*"):
                usage.append(f"[{written}]")
            elif action.required:
                usage.append(written)
        yield f"## {name}\n\n{summary[0].upper()}{summary[1:]}.\n\n```text\n{' '.join(usage)}\n```"
        yield table("Argument, Meaning", rows)


def keys_in(path: Path, prefix: str) -> Iterator[list[str]]:
    """Each key with its default, and the comment on its line. Only `kind` may have none."""
    text = path.read_text()

    def walk(mapping: Any, prefix: str) -> Iterator[list[str]]:
        for key, value in mapping.value:
            comment = text.splitlines()[key.start_mark.line].partition(" # ")[2]
            if comment:
                node = yaml.safe_load(yaml.serialize(value))
                shown = yaml.dump([node], default_flow_style=True, sort_keys=False, width=999)
                yield [f"`{prefix}{key.value}`", f"`{shown.strip()[1:-1]}`", comment]
            elif isinstance(value, yaml.MappingNode):
                yield from walk(value, f"{prefix}{key.value}.")
            elif key.value not in ("defaults", "kind"):
                raise ValueError(f"{path}: say in a comment what {key.value} means.")

    return walk(yaml.compose(text), prefix)


def presets(group: str) -> list[Path]:
    return sorted((CONF / group).glob("*.yaml"))


def heading_of(path: Path) -> str:
    return " ".join(re.findall(r"^# (?!@)(.*)", path.read_text(), re.MULTILINE))


def settings() -> Iterator[str]:
    header = "Key, Default, Meaning"
    yield "# Settings"
    yield "[Settings and sweeps](../guides/configuration.md) explains how to give these."
    yield "## Presets"
    chosen = yaml.safe_load((CONF / "config.yaml").read_text())["defaults"][1:]
    defaults = {group: name for one in chosen for group, name in one.items() if name}
    names = {group: listed(path.stem for path in presets(group)) for group in defaults}
    yield table(
        "Group, Default, Presets", ([f"`{k}`", f"`{defaults[k]}`", names[k]] for k in names)
    )
    models = {path: yaml.safe_load(path.read_text())["name"] for path in presets("model")}
    yield table(
        "`model=`, Hub id, Note", ([f"`{k.stem}`", models[k], heading_of(k)] for k in models)
    )
    yield table(
        "`experiment=`, What it runs",
        ([f"`{path.stem}`", heading_of(path)] for path in presets("experiment")),
    )
    shared = [
        *keys_in(CONF / "config.yaml", ""),
        *keys_in(CONF / "covariance/all.yaml", "covariance."),
    ]
    for group in ("", "model", "data", "covariance", "tracking"):
        yield f"## {group or 'General'}"
        yield table(header, (row for row in shared if row[0][1:].rpartition(".")[0] == group))
    for group in ("probe", "study"):
        for path in presets(group):
            if rows := list(keys_in(path, f"{group}.")):
                yield f"## {group}={path.stem}\n\n{table(header, rows)}"


def described(name: str, thing: Any, level: str) -> str:
    call = ""
    if inspect.isfunction(thing):
        arguments = inspect.signature(thing).parameters.values()
        bare = [one.replace(annotation=one.empty) for one in arguments if one.name != "self"]
        call = f"```text\n{name}{inspect.Signature(bare)}\n```\n\n"
    return f"{level} {name}\n\n{call}{inspect.getdoc(thing)}"


def library() -> Iterator[str]:
    yield "# Library"
    yield (
        "These are the names of `import probegeom as pg`, followed by the classes that they "
        "return. Whatever is not here may change. [The guide](../guides/library.md) has examples."
    )
    exported = [getattr(pg, name) for name in sorted(dir(pg), key=str.lower)]
    for thing in (*exported, *RETURNED):
        yield described(thing.__name__, thing, "##")
        for name, member in vars(thing).items() if inspect.isclass(thing) else ():
            if not name.startswith("_") and hasattr(member, "__get__") and member.__doc__:
                yield described(f"{thing.__name__}.{name}", member, "###")


def inputs() -> Iterator[str]:
    yield "# Names and limits of inputs"
    yield "## Columns"
    yield (
        "These columns need no setting. Case, spaces and punctuation do not matter, so `group_id` "
        'is `groupid`. Names after "or else" count only where none before them is present.'
    )
    roles = {role: "; or else ".join(map(listed, tiers)) for role, tiers in options.TIERS.items()}
    roles["prompt"] = (
        f"Any of {listed(options.CONTEXT_NAMES)}, with one of {listed(options.REQUEST_NAMES)}, "
        f"beside a pair or a reply named {listed(options.REPLY_NAMES)}"
    )
    roles |= {role: listed(names) for role, names in options.BESIDE_CHATS.items()}
    roles |= {"id": listed(options.ID_NAMES), "conversation": listed(options.CONVERSATION_NAMES)}
    rows = [[f"`data.{role}_column`", names] for role, names in roles.items()]
    pairs = "; ".join(f"`{true}` and `{false}`" for true, false in options.PAIRS)
    yield table("Setting, Known names", [*rows, ["`data.true_column`, `data.false_column`", pairs]])
    yield "## Labels"
    spellings = {
        "1": labels.POSITIVE.split(),
        "0": ["-1", *labels.NEGATIVE.split()],
        "None, like an empty cell": sorted(labels.MISSING),
    }
    yield table("Label, Spellings in any case", ([k, listed(own)] for k, own in spellings.items()))
    yield "## Limits"
    yield "Only the last two hold for [a file that is streamed](../guides/logs.md#large-logs)."
    most = {
        "Bytes in a file, packed or unpacked, without an `.eval` file's events": limits.MAX_BYTES,
        "Rows in a file or sheet": limits.MAX_ROWS,
        "Cells in a file or sheet; in JSON, keys, or lists and objects": limits.MAX_CELLS,
        "Items in all lists of a JSON file": limits.MAX_CELLS * limits.ITEMS_PER_CELL,
        "Characters in a row": limits.MAX_ROW_CHARACTERS,
        "Levels of nesting in JSON and YAML": limits.MAX_NESTING,
    }
    yield table("Of, At most", ([what, f"{number:,}"] for what, number in most.items()))


def domains() -> Iterator[str]:
    yield "# Built-in domains"
    yield "[Suites](../guides/suites.md#the-built-in-suite) explains how they are made."
    rows = []
    for domain in map(builtin_domain, BUILTIN_NAMES):
        examples = (domain.texts[domain.labels.index(label)] for label in (1, 0))
        n_groups = len(set(domain.groups))
        rows.append([f"`{domain.name}`", *examples, n_groups, domain.provenance])
    yield table("Domain, True, False, Groups, Kind and labels", rows)


PAGES = (commands, settings, library, inputs, domains)


def path_of(page: Callable[[], Iterator[str]]) -> Path:
    return DOCS / "reference" / f"{page.__name__}.md"


def text_of(page: Callable[[], Iterator[str]]) -> str:
    title, *rest = page()
    mark = "<!-- Generated by docs/generate_reference.py. Change the code, and run `make docs`. -->"
    return "\n\n".join([title, mark, *rest]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        path_of(page).write_text(text_of(page), encoding="utf-8")
