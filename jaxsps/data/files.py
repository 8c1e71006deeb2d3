"""Read a table from delimited text, a spreadsheet, or a MATLAB or NumPy file."""

import contextlib
import itertools
from pathlib import Path

import numpy as np

from jaxsps._backend.errors import InputError
from jaxsps.data.arrays import read_matlab, read_numpy
from jaxsps.data.cells import SAMPLE_ROWS
from jaxsps.data.delimited import read_delimited
from jaxsps.data.header import find_layout
from jaxsps.data.table import Table, table_of

_UNREAD = {".xls", ".ods", ".pkl", ".pickle", ".parquet", ".h5", ".hdf5", ".json", ".zip", ".gz"}


def _read_sheet(path: Path, sheet: str | None) -> Table:
    from openpyxl import load_workbook

    # pandas would turn a spreadsheet's errors into NaN, and they could then not be quoted.
    with contextlib.closing(load_workbook(path, read_only=True, data_only=True)) as book:
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(f"There is no sheet {sheet!r}. The sheets are {book.sheetnames}.")
        found = {}
        for page in book.worksheets if sheet is None else [book[sheet]]:
            page.reset_dimensions()
            rows = [["" if cell is None else cell for cell in row] for row in page.values]
            cells = np.array(list(itertools.zip_longest(*rows, fillvalue="")), object).T
            if layout := find_layout([list(map(str, row)) for row in cells[:SAMPLE_ROWS]]):
                lines = np.arange(layout.start, len(cells)) + 1
                found[page.title] = table_of(cells[layout.start :], lines, layout)
    if len(found) != 1:
        choice = f"The sheets {list(found)} all hold numbers: choose one with --sheet or sheet=."
        raise InputError(choice if found else "No sheet holds a table of numbers.")
    return found.popitem()[1]


def read_table(path: Path, sheet: str | None = None) -> Table:
    """The table in a file, read as its suffix says. Any other suffix means delimited text."""
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{suffix} files are not read: save it as .csv, .xlsx, .mat or .npz.")
    try:
        if suffix in (".xlsx", ".xlsm"):
            return _read_sheet(path, sheet)
        if suffix == ".mat":
            return read_matlab(path)
        return read_numpy(path) if suffix in (".npz", ".npy") else read_delimited(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    # Each library has its own errors for a damaged file, and none of them is the user's to debug.
    except Exception as error:
        raise InputError(f"{path} is damaged, or not a {suffix or 'text'} file: {error}") from None
