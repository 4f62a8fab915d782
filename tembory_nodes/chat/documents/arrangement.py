"""The order in which the boxes on a slide are read. A file lists them from back to front instead."""

from collections.abc import Iterator
from typing import NamedTuple

from tembory_nodes.chat.documents import marks

Extent = tuple[float, float]

_MARGIN = 0.1  # Boxes are larger than their text, and often overlap a little.


class SlideBox(NamedTuple):
    text: str
    across: Extent
    down: Extent
    fits_a_cell: bool


def extent(start: float, length: float) -> Extent:
    return start + _MARGIN * length, start + (1 - _MARGIN) * length


def arranged(boxes: list[SlideBox]) -> Iterator[str]:
    """The boxes' texts, from the top left. A grid becomes a table, since its rows or its columns may belong
    together.
    """
    for bands in _sections(_parted(boxes, "down")):
        members = [box for band in bands for box in band]
        columns = _parted(members, "across")
        if len(columns) == 1:
            yield from (box.text for box in sorted(members, key=lambda box: (box.down[0], box.across[0])))
        elif len(bands) > 1 and all(box.fits_a_cell for box in members):
            for band in map(set, bands):
                yield marks.row(
                    "\n".join(arranged([box for box in column if box in band])) for column in columns
                )
        else:
            for column in columns:
                yield from arranged(column)


def _sections(bands: list[list[SlideBox]]) -> list[list[list[SlideBox]]]:
    """Group the horizontal bands that follow each other and have the same columns."""
    sections: list[list[list[SlideBox]]] = []
    for band in bands:
        above = [box for earlier in sections[-1] for box in earlier] if sections else []
        before, own, together = (len(_parted(boxes, "across")) for boxes in (above, band, above + band))
        if before and 1 < together == max(before, own):
            sections[-1].append(band)
        else:
            sections.append([band])
    return sections


def _parted(boxes: list[SlideBox], direction: str) -> list[list[SlideBox]]:
    """Split the boxes into groups wherever there is a gap in this direction."""
    groups: list[list[SlideBox]] = []
    reached = float("-inf")
    for box in sorted(boxes, key=lambda box: getattr(box, direction)):
        start, end = getattr(box, direction)
        if start > reached:
            groups.append([])
        groups[-1].append(box)
        reached = max(reached, end)
    return groups
