"""Results as plain text and as HTML. Users' names stay text in both."""

import decimal
import html
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

_WIDTH = 88


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def tag(name: str, text: str) -> str:
    """An HTML element that holds this text."""
    return f"<{name}>{html.escape(printable(text))}</{name}>"


def interval_cells(estimate: float, lower: float, upper: float) -> list[str]:
    """An estimate and its interval, with enough digits to tell them apart, rounded outward."""
    width, size = upper - lower, max(abs(lower), abs(upper))
    if not lower <= upper:
        return [f"{estimate:.5g}", *["none" if lower > upper else "not found"] * 2]
    digits = 5
    if 0 < width < math.inf:
        digits = min(max(math.ceil(math.log10(size / width)) + 2, 4), 15)

    def outward(value: float, rounding: str) -> str:
        return f"{float(decimal.Context(digits, rounding).create_decimal(value)):.{digits}g}"

    ends = outward(lower, decimal.ROUND_FLOOR), outward(upper, decimal.ROUND_CEILING)
    return [f"{estimate:.{digits}g}", *ends]


class Sheet(NamedTuple):
    """A title, a table whose first row is its header, and labelled remarks."""

    title: str
    table: Sequence[Sequence[str]]
    remarks: Sequence[tuple[str, str]]

    def text(self) -> str:
        """For a terminal."""
        cells = [[printable(cell) for cell in row] for row in self.table]
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = [printable(self.title), ""]
        for first, *rest in cells:
            padded = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
            lines.append("  " + "   ".join(padded).rstrip())
        lines.append("")
        indent = max(len(label) for label, _ in self.remarks) + 2
        for label, remark in self.remarks:
            lead = f"{label}:".ljust(indent)
            lines += textwrap.wrap(
                printable(remark), _WIDTH, initial_indent=lead, subsequent_indent=" " * indent
            )
        return "\n".join(lines)

    def html(self) -> str:
        """For a notebook. The classes keep MathJax away from any dollar signs."""
        rows = "".join(
            f"<tr>{''.join(tag('td' if number else 'th', cell) for cell in row)}</tr>"
            for number, row in enumerate(self.table)
        )
        remarks = "".join(
            f"<li>{tag('b', label + ':')} {tag('span', remark)}</li>"
            for label, remark in self.remarks
        )
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{tag("b", self.title)}</p>'
            f"<table>{rows}</table><ul>{remarks}</ul></div>"
        )


class Printed:
    """Prints as its sheet, in a terminal and in a notebook."""

    def sheet(self) -> Sheet:
        """What to show."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.sheet().text()

    def _repr_html_(self) -> str:
        return self.sheet().html()
