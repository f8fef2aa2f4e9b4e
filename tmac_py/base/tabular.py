"""What the results of experiments share: they print as tables, and convert to data frames."""

import html
from abc import ABC, abstractmethod
from typing import Any

from tabulate import tabulate

from tmac_py.base.errors import ToolError
from tmac_py.base.text import printable

Record = dict[str, Any]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else printable(str(value))


class Tabular(ABC):
    @abstractmethod
    def records(self) -> list[Record]:
        """The rows of `to_frame`, as plain values."""

    @abstractmethod
    def _title(self) -> str: ...

    def _shown(self) -> list[Record]:
        return self.records()

    def to_frame(self) -> Any:
        """A pandas DataFrame."""
        try:
            import pandas
        except ImportError:
            raise ToolError("pandas is not installed", "Install it, or use records()") from None
        return pandas.DataFrame(self.records())

    def _table(self, style: str) -> str:
        rows = [{key.replace("_", " "): _cell(value) for key, value in row.items()} for row in self._shown()]
        return tabulate(rows, "keys", style, disable_numparse=True) if rows else ""

    def __repr__(self) -> str:
        return f"{printable(self._title())}\n\n{self._table('simple')}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(printable(self._title()))}</p>\n{self._table('html')}"
