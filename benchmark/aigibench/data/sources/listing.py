"""A CSV list of images, with the columns path and label, as people and spreadsheets save it."""

import contextlib
import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath

from aigibench.data.names import CLASS_NAMES, is_image, label_of, split_of
from aigibench.data.sources.base import ImageRef, Part, stamp
from aigibench.data.sources.labels import meanings
from aigibench.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt")
_HEADERS = {
    **dict.fromkeys(("path", "file", "filename", "filepath", "image", "imagepath"), "path"),
    **dict.fromkeys(("label", "class"), "label"),
    "split": "split",
    "generator": "generator",
}

Record = dict[str, str]


def _records(path: Path) -> dict[int, Record]:
    """The rows by line number. The separator is the first that gives a path and a label."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8. Save it as "CSV UTF-8".') from None
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        columns: list[str] = []
        records: dict[int, Record] = {}
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                keys = [_HEADERS.get("".join(filter(str.isalnum, c)).lower(), "") for c in cells]
                if {"path", "label"} <= set(keys) and not (columns and records and keys != columns):
                    if keys.count("path") + keys.count("label") > 2:
                        raise UserError(
                            f"{path} line {reader.line_num} has two path or label columns."
                        )
                    columns = keys
                    continue
                if not columns and sum(map(bool, cells)) == 2 and is_image(cells[0]):
                    columns = ["path", "label"]
                if columns and any(cells):
                    records[reader.line_num] = dict(zip(columns, cells, strict=False))
        except csv.Error as error:
            raise UserError(f"{path} line {reader.line_num}: {error}.") from None
        if records:
            return records
    raise UserError(f"{path} needs a header with the columns path and label, and a row per image.")


def parts(path: Path, fake_label: str | None) -> Iterator[Part]:
    records = _records(path)
    for line, record in records.items():
        for column in ("path", "label"):
            if not record.get(column):
                raise UserError(f"{path} line {line} has no {column}.")
        with contextlib.suppress(ValueError):  # a number, however a spreadsheet formats it
            record["label"] = f"{float(record['label'].replace(',', '.')):g}"
    values = {record["label"] for record in records.values()}
    assumed = fake_label is None and values <= {"0", "1"}
    meaning = meanings(values, "1" if assumed else fake_label, path)

    by_split = defaultdict(list)
    for line, record in records.items():
        name, label = record["path"], meaning[record["label"]]
        if not (file := path.parent / Path(name).expanduser()).is_file():
            file = path.parent / (name := PureWindowsPath(name).as_posix())
        if not file.is_file():
            raise UserError(f"{path} line {line}: {file} does not exist.")
        if assumed and label_of(file.parent.name) == 1 - label:
            raise UserError(
                f"{path} line {line}: the label {label} means {CLASS_NAMES[label]}, but the image "
                f"is in the folder {file.parent.name}. Say which label is fake with --fake-label."
            )
        split = split_of([record.get("split", "")])
        if record.get("split") and not split:
            raise UserError(f"{path} line {line}: the split must be train, val or test.")
        name = file.name if Path(name).is_absolute() else name  # results are shared
        by_split[split].append(ImageRef(name, label, record.get("generator", ""), str(file)))

    def stamps(entries: list[ImageRef]) -> list[object]:
        return [(entry, stamp(entry.file)) for entry in entries]

    for split, entries in by_split.items():
        yield Part(f"{path} {split}", split, partial(stamps, entries), entries.copy)
