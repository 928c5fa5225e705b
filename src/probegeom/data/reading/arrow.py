"""Tables that know their types: Parquet, Arrow, Hugging Face's data sets and pandas' frames."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from probegeom.data.reading import limits
from probegeom.data.reading.options import ReadOptions
from probegeom.data.reading.table import Table, listed
from probegeom.errors import InputError, refusing

# A Path keeps only one of the slashes.
HUB_ADDRESS = re.compile(r"hf://?(?:datasets/)?([^@]+?)/?(?:@(.+))?")


def read_parquet(data: bytes, source: str) -> Table:
    import pyarrow.parquet

    with refusing(f"{source} is not a readable Parquet file. Write it again."):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        layout = file.metadata
        size = sum(layout.row_group(i).total_byte_size for i in range(layout.num_row_groups))
        n_cells = layout.num_rows * layout.num_columns
        limits.check(source, n_rows=layout.num_rows, n_cells=n_cells, n_bytes=size)
        return _from_arrow(file.read(use_threads=False), source, "Parquet")


def read_arrow(data: bytes, source: str) -> Table:
    from pyarrow import ipc

    with refusing(f"{source} is not a readable Arrow file. Write it again."):
        reader = ipc.open_file(data) if data.startswith(b"ARROW1") else ipc.open_stream(data)
        return _from_arrow(reader.read_all(), source, "Arrow")


def is_saved_dataset(path: Path) -> bool:
    is_one = (path / "state.json").is_file() and any(path.glob("*.arrow"))
    return is_one or (path / "dataset_dict.json").is_file()


def read_saved_dataset(folder: Path, options: ReadOptions) -> Table:
    """A folder that `save_to_disk` wrote. Its Arrow files need no other library."""
    import pyarrow

    source = folder.resolve().name
    with refusing(f"{source} is not a readable save_to_disk folder. Write it again."):
        if (index := folder / "dataset_dict.json").is_file():
            folder /= _chosen_split(source, json.loads(index.read_bytes())["splits"], options)
        state = json.loads((folder / "state.json").read_bytes())
        files = [folder / one["filename"] for one in state["_data_files"]]
        limits.check(source, n_bytes=sum(file.stat().st_size for file in files))
        shards = [pyarrow.ipc.open_stream(file.read_bytes()).read_all() for file in files]
        table = _from_arrow(pyarrow.concat_tables(shards), source, "save_to_disk folder")
        table.class_names |= _class_names(json.loads((folder / "dataset_info.json").read_bytes()))
    return table


def read_hub_dataset(name: str, revision: str | None, options: ReadOptions) -> Table:
    try:
        import datasets
    except ImportError:
        raise InputError(f"Reading hf://{name} needs `pip install datasets`.") from None
    try:
        builder = datasets.load_dataset_builder(name, options.subset, revision=revision)
        split = _chosen_split(name, list(map(str, builder.config.data_files)), options)
        if stated := (builder.info.splits or {}).get(split):
            limits.check(name, n_rows=stated.num_examples, n_bytes=stated.num_bytes)
        builder.download_and_prepare()
        dataset = builder.as_dataset(split)
    except InputError:
        raise
    except Exception as error:  # The Hub, the network and each format fail in their own ways.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load hf://{name}: {cause} Check its id, data.subset and the connection."
        ) from None
    return read_in_memory(dataset, name, options)


def is_in_memory(value: object) -> bool:
    """Whether it is a DataFrame, a Dataset or a DatasetDict, without importing their libraries."""
    return hasattr(value, "with_format") or hasattr(value, "itertuples")


def read_in_memory(value: Any, source: str, options: ReadOptions) -> Table:
    if isinstance(value, Mapping):
        value = value[_chosen_split(source, list(map(str, value)), options)]
    if not hasattr(value, "__len__"):
        raise InputError(f"{source} is streamed. Give Dataset.from_list(list(stream.take(n))).")
    limits.check(source, n_rows=len(value))
    if hasattr(value, "with_format"):
        table = _from_arrow(value.with_format("arrow")[:], source, "Hugging Face data set")
        table.class_names |= _class_names({"features": value.features.to_dict()})
        return table
    # A named index, such as the ids, is a column like any other.
    names = [name for name in value.index.names if name and name not in value.columns]
    frame = (value.reset_index(names) if names else value).astype(object)
    records = frame.where(frame.notna(), None).itertuples(index=False, name=None)
    table = Table(source, "row", "DataFrame", list(map(str, frame.columns)))
    table.records.extend(enumerate(map(plain, records), 1))
    return table


def plain(value: Any) -> Any:
    """pandas keeps the lists in a cell, and those within them, as arrays."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def _chosen_split(source: str, splits: list[str], options: ReadOptions) -> str:
    """As domains, the splits of one set would make transfer look perfect."""
    if options.split in splits or (options.split is None and len(splits) == 1):
        return options.split or splits[0]
    raise InputError(f"{source}: set data.split=... to one of its splits: {listed(splits)}.")


def _from_arrow(content: Any, source: str, kind: str) -> Table:
    content.validate(full=True)
    n_rows, n_columns = content.shape
    limits.check(source, n_rows=n_rows, n_cells=n_rows * n_columns, n_bytes=content.nbytes)
    table = Table(source, "row", kind, list(content.column_names))
    columns = [column.to_pylist() for column in content.columns]
    table.records.extend(enumerate(zip(*columns, strict=True), 1))
    with suppress(KeyError):
        stated = (content.schema.metadata or {})[b"huggingface"]
        table.class_names = _class_names(json.loads(stated)["info"])
    return table


def _class_names(info: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        column: list(map(str, feature["names"]))
        for column, feature in (info.get("features") or {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
