"""Tables as CSV and Markdown, with user-supplied text escaped."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from seren_torchrl.analysis.statistics import Estimate

Cell = str | int | float | Estimate


@dataclass(frozen=True)
class Table:
    """A table whose files have the stem ``name``. See :func:`format_number` for ``decimals``."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    decimals: int | None = None

    @property
    def numeric_columns(self) -> list[bool]:
        return [not isinstance(cell, str) for cell in self.rows[0]]

    def format_cell(self, cell: Cell) -> str:
        """Format ``cell`` for display, with an interval as ``value [low, high]``."""
        if isinstance(cell, Estimate):
            value, low, high = map(self.format_cell, cell)
            return value if math.isnan(cell.low) else f"{value} [{low}, {high}]"
        if isinstance(cell, str | int):
            return cell if isinstance(cell, str) else f"{cell:,}"
        return format_number(cell, self.decimals)

    def to_markdown(self) -> bytes:
        """Encode the table as Markdown, with rounded numbers."""
        header, *rows = (
            [_escape_markdown(self.format_cell(cell)) for cell in row] for row in [self.header, *self.rows]
        )
        rule = ["---:" if is_numeric else "---" for is_numeric in self.numeric_columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in [header, rule, *rows]).encode(errors="replace")

    def to_csv(self) -> bytes:
        """Encode the table as CSV, with 12 significant digits, and separate columns for an interval's bounds."""
        header = [
            f"{name}{suffix}"
            for name, cell in zip(self.header, self.rows[0], strict=True)
            for suffix in (("", " low", " high") if isinstance(cell, Estimate) else ("",))
        ]
        file = io.StringIO()
        csv.writer(file).writerows(
            [_format_csv_cell(value) for cell in row for value in (cell if isinstance(cell, Estimate) else [cell])]
            for row in (header, *self.rows)
        )
        text = file.getvalue()
        # Excel needs a byte order mark to detect UTF-8. It confuses other readers, so ASCII text omits it.
        return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")


def format_number(value: float, decimals: int | None = None) -> str:
    """Format ``value`` with ``decimals`` decimal places, or with about three significant digits. NaN is a dash."""
    if math.isnan(value):
        return "–"
    if decimals is None:
        decimals = min(6, max(0, 2 - math.floor(math.log10(abs(value))))) if value else 0
    return f"{value:z,.{decimals}f}".replace("-", "−")


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|$&~]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _format_csv_cell(cell: str | float) -> str:
    if isinstance(cell, str):  # A spreadsheet would evaluate text with these prefixes as a formula.
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return "" if math.isnan(cell) else f"{cell:.12g}"
