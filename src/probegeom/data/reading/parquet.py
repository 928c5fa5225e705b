"""Parquet files."""

from probegeom.data.reading import limits
from probegeom.data.reading.table import Table
from probegeom.errors import InputError


def read_parquet(data: bytes, source: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        layout = file.metadata
        limits.check_row_count(source, layout.num_rows)
        limits.check_cell_count(source, layout.num_rows * layout.num_columns)
        size = sum(layout.row_group(i).total_byte_size for i in range(layout.num_row_groups))
        limits.check_size(source, size, unpacked=True)
        content = file.read(use_threads=False)
        columns = [column.to_pylist() for column in content.columns]
    except (pyarrow.ArrowException, OSError, UnicodeError):
        raise InputError(f"{source} is not a readable Parquet file. Write it again.") from None
    table = Table(source, "row", "Parquet", list(content.column_names))
    table.records.extend(enumerate(zip(*columns, strict=True), 1))
    return table
