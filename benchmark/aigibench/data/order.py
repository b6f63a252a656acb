"""The fixed order of a split's images, derived from their content alone."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aigibench.errors import UserError


def distinct(table: pa.Table, empty_id: str, mendable: bool = True) -> pa.Table:
    """Sort by content id and keep one copy of each image. Empty files stay, to be reported.

    An image with both labels is an error, or is dropped if the user cannot mend the dataset.
    """
    table = table.sort_by([(key, "ascending") for key in ("id", "label", "origin", "name")])
    if len(table) < 2:
        return table
    ids, labels = table["id"], table["label"].to_numpy()
    repeat = pc.and_(pc.equal(ids[1:], ids[:-1]), pc.not_equal(ids[1:], empty_id)).to_numpy()
    torn = np.flatnonzero(repeat & (labels[1:] != labels[:-1]))
    if mendable and len(torn):
        real, fake = table["name"][torn[0]], table["name"][torn[0] + 1]
        raise UserError(f"The same image is both real ({real}) and fake ({fake}). Remove one.")
    return without(table.filter(np.append(True, ~repeat)), ids.take(torn))


def without(table: pa.Table, ids: pa.ChunkedArray) -> pa.Table:
    return table.filter(pc.invert(pc.is_in(table["id"], value_set=ids.combine_chunks())))


def balanced(table: pa.Table) -> pa.Table:
    """Real and fake in turn for as long as both last, so that every even prefix is balanced."""
    labels = table["label"].to_numpy()
    classes = [rows for label in (0, 1) if len(rows := np.flatnonzero(labels == label))]
    if len(classes) < 2:
        return table
    each = min(map(len, classes))
    return table.take(np.stack([rows[:each] for rows in classes], axis=1).ravel())


def alternating(table: pa.Table) -> pa.Table:
    """All images: the balanced order, and then the rest of the larger class."""
    even = balanced(table)
    return pa.concat_tables([even, without(table, even["id"])])


def digest(table: pa.Table) -> str:
    """A hash of the images and their labels, in order."""
    total = hashlib.sha256(table["label"].to_numpy().astype(np.uint8).tobytes())
    for batch in table.select(["id"]).to_batches(8192):
        total.update("".join(batch[0].to_pylist()).encode())
    return total.hexdigest()[:32]
