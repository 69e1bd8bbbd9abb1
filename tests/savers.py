"""Rows, saved as the tools that people use would save them."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa

from hushtune.base.formats import encode_parquet


def grid(rows):
    """Return rows as a header and lists of cells, with nested values as JSON text."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cell = lambda value: json.dumps(value) if isinstance(value, list | dict) else value  # noqa: E731
    return [names, *([cell(row.get(name)) for name in names] for row in rows)]


def delimited(cells, separator=",", **options):
    """Return lists of cells as CSV text. `options` go to `csv.writer`."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows(cells)
    return text.getvalue()


def workbook(*sheets, change=lambda book: None):
    """Return the bytes of an xlsx file with these grids as sheets. `change` may edit it first."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for cells in sheets:
        sheet = book.create_sheet()
        for row in cells:
            sheet.append(row)
    change(book)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def jsonl(rows):
    """Return rows as JSONL text."""
    return "".join(f"{json.dumps(row, ensure_ascii=False)}\n" for row in rows)


def arrow(rows):
    """Return rows as the bytes of an Arrow stream."""
    table = pa.Table.from_pylist(rows)
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


CONTAINERS = {
    "jsonl": lambda rows: jsonl(rows).encode(),
    "json": lambda rows: json.dumps(rows, indent=1).encode(),
    "csv": lambda rows: delimited(grid(rows)).encode(),
    "tsv": lambda rows: delimited(grid(rows), "\t").encode(),
    "csv.gz": lambda rows: gzip.compress(delimited(grid(rows)).encode()),
    "parquet": encode_parquet,
    "arrow": arrow,
    "xlsx": lambda rows: workbook(grid(rows)),
}


def saved(folder, content, name="file"):
    """Write text or bytes to a file in `folder`, and return its path."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name
