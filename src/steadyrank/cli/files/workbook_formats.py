"""What calamine does not report about a sheet: number formats, and formulas without a result."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import product
from pathlib import PurePosixPath
from typing import IO
from xml.etree import ElementTree
from xml.parsers import expat

type CellIndex = tuple[int, int]
type Attributes = dict[str, str]

_BUILTIN_FORMATS = {9: "0%", 10: "0.00%"} | dict.fromkeys((18, 19, 20, 21, 45, 46, 47), "h:mm")
# Quoted and escaped text, padding, and sections such as [Red], but not [h].
_FORMAT_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]|am/pm|a/p')
_RELATIONSHIPS = "xl/_rels/workbook.xml.rels"
_ODS_DURATION = re.compile(r"(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")


@dataclass
class CellFormats:
    """Cells are indexed from 0. Sets of rows are keyed by column, which takes far less memory."""

    is_known: bool = True
    percent_rows: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    duration_days: dict[CellIndex, float] = field(default_factory=dict)
    uncached_formulas: set[CellIndex] = field(default_factory=set)
    # Only for OpenDocument: calamine reports those of the other formats.
    merged_ranges: list[tuple[CellIndex, CellIndex]] | None = None


def read_cell_formats(path: str, sheet_name: str) -> CellFormats:
    """Read the formats of one sheet of the workbook at `path`."""
    if not zipfile.is_zipfile(path):
        return _read_xls(path, sheet_name)
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" in archive.namelist():
            return _read_xlsx(archive, sheet_name)
        if "content.xml" in archive.namelist():
            return _read_ods(archive, sheet_name)
    return CellFormats(is_known=False)  # .xlsb


def _classify_format(code: str) -> str | None:
    """Return "percent" or "duration" for a number format that displays one."""
    code = _FORMAT_LITERALS.sub("", code.lower())
    if "%" in code:
        return "percent"
    return "duration" if re.search("[hs]", code) and not re.search("[yd]", code) else None


def _record_number(formats: CellFormats, cell: CellIndex, kind: str | None, value: float) -> None:
    if kind == "percent":
        formats.percent_rows[cell[1]].add(cell[0])
    # A timestamp, at 10,000 days or more, can also be formatted to hide its date.
    elif kind == "duration" and abs(value) < 10_000:
        formats.duration_days[cell] = value


def _read_xls(path: str, sheet_name: str) -> CellFormats:
    import xlrd

    formats = CellFormats()
    with xlrd.open_workbook(
        path, formatting_info=True, on_demand=True, logfile=io.StringIO()
    ) as book:
        codes = (book.format_map[style.format_key].format_str for style in book.xf_list)
        kinds = [_classify_format(code or "") for code in codes]
        sheet = book.sheet_by_name(sheet_name)
        for i, j in product(range(sheet.nrows), range(sheet.ncols)):
            if sheet.cell_type(i, j) in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                kind = kinds[sheet.cell_xf_index(i, j)]
                _record_number(formats, (i, j), kind, sheet.cell_value(i, j))
    return formats


def _read_xlsx(archive: zipfile.ZipFile, sheet_name: str) -> CellFormats:
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    sheet = next(x for x in workbook.iterfind("{*}sheets/*") if x.get("name") == sheet_name)
    identifier = next(value for key, value in sheet.items() if key.endswith("}id"))
    relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS))
    target = next(x.attrib["Target"] for x in relationships if x.get("Id") == identifier)
    member = str(PurePosixPath("/xl", target)).lstrip("/")
    kinds = _read_xlsx_styles(archive)
    scanner = _XlsxScanner(kinds)
    if kinds or _contains_formula(archive, member):
        with archive.open(member) as file:
            _parse_xml(file, scanner.start_element, scanner.end_element, scanner.add_text)
    # XlsxWriter stores 0 as the result of every formula, and asks for a recalculation.
    needs_recalculation = any(
        x.get("fullCalcOnLoad") in ("1", "true") for x in workbook.iterfind("{*}calcPr")
    )
    if needs_recalculation and not scanner.has_nonzero_result:
        scanner.formats.uncached_formulas |= scanner.zero_results
    return scanner.formats


def _read_xlsx_styles(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the result of `_classify_format` for each style index that has one."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = _BUILTIN_FORMATS | {
        int(x.attrib["numFmtId"]): x.attrib["formatCode"] for x in styles.iterfind("{*}numFmts/*")
    }
    return {
        str(index): kind
        for index, style in enumerate(styles.iterfind("{*}cellXfs/*"))
        if (kind := _classify_format(codes.get(int(style.get("numFmtId", 0)), "")))
    }


def _contains_formula(archive: zipfile.ZipFile, member: str) -> bool:
    """A search of the bytes spares most sheets the much slower parse."""
    with archive.open(member) as file:
        tail = b""
        while chunk := file.read(1 << 20):
            if re.search(rb"f[ >/](?<=[<:]f.)", tail + chunk):
                return True
            tail = chunk[-2:]
    return False


class _XlsxScanner:
    """Event handlers for the XML of a worksheet."""

    def __init__(self, style_kinds: dict[str, str]) -> None:
        self.formats, self.style_kinds = CellFormats(), style_kinds
        self.zero_results: set[CellIndex] = set()
        self.has_nonzero_result = self._has_formula = self._in_value = False
        self._row, self._column, self._value = -1, -1, ""
        self._attributes: Attributes = {}

    def start_element(self, tag: str, attributes: Attributes) -> None:
        # A row or a cell without a reference follows the previous one.
        match tag.rpartition(":")[2]:
            case "row":
                self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1
            case "c":
                letters = attributes.get("r", "").rstrip("0123456789")
                self._column = _parse_column_letters(letters) if letters else self._column + 1
                self._attributes, self._value, self._has_formula = attributes, "", False
            case "f":
                self._has_formula = True
            case "v":
                self._in_value = True

    def add_text(self, text: str) -> None:
        if self._in_value:
            self._value += text

    def end_element(self, tag: str) -> None:
        self._in_value = False
        if tag.rpartition(":")[2] != "c":
            return
        cell, is_number = (self._row, self._column), self._attributes.get("t", "n") == "n"
        if self._has_formula:
            # The result of a formula can also be an empty string.
            if is_number and not self._value:
                self.formats.uncached_formulas.add(cell)
            elif self._value == "0":
                self.zero_results.add(cell)
            else:
                self.has_nonzero_result = True
        kind = self.style_kinds.get(self._attributes.get("s", "0"))
        if kind and is_number and self._value:
            _record_number(self.formats, cell, kind, float(self._value))


@cache
def _parse_column_letters(letters: str) -> int:
    return reduce(lambda index, letter: 26 * index + ord(letter) - 64, letters.upper(), 0) - 1


def _read_ods(archive: zipfile.ZipFile, sheet_name: str) -> CellFormats:
    scanner = _OdsScanner(sheet_name)
    with archive.open("content.xml") as file:
        _parse_xml(file, scanner.start_element)
    scanner.formats.merged_ranges = scanner.merged_ranges
    return scanner.formats


class _OdsScanner:
    """The event handler for the XML of an OpenDocument spreadsheet."""

    def __init__(self, sheet_name: str) -> None:
        self.formats, self._sheet_name = CellFormats(), sheet_name
        self.merged_ranges: list[tuple[CellIndex, CellIndex]] = []
        self._in_sheet, self._rows, self._columns = False, range(0), range(0)

    def start_element(self, tag: str, attributes: Attributes) -> None:
        if tag == "table:table":
            self._in_sheet = attributes.get("table:name") == self._sheet_name
        elif self._in_sheet and tag == "table:table-row":
            count = int(attributes.get("table:number-rows-repeated", 1))
            self._rows, self._columns = range(self._rows.stop, self._rows.stop + count), range(0)
        elif self._in_sheet and tag in ("table:table-cell", "table:covered-table-cell"):
            count = int(attributes.get("table:number-columns-repeated", 1))
            self._columns = range(self._columns.stop, self._columns.stop + count)
            self._record_cells(attributes)

    def _record_cells(self, attributes: Attributes) -> None:
        value_type, (i, j) = attributes.get("office:value-type"), (self._rows[0], self._columns[0])
        if "table:formula" in attributes and value_type is None:
            self.formats.uncached_formulas.add((i, j))
        height, width = (
            int(attributes.get(f"table:number-{x}-spanned", 1)) for x in ("rows", "columns")
        )
        if height * width > 1 and value_type:
            self.merged_ranges.append(((i, j), (i + height - 1, j + width - 1)))
        if value_type == "percentage":
            for cell in product(self._rows, self._columns):
                _record_number(self.formats, cell, "percent", 0)
        elif match := _ODS_DURATION.fullmatch(attributes.get("office:time-value", "")):
            sign, *parts = match.groups("0")
            days = sum(float(x) / n for x, n in zip(parts, (1, 24, 1440, 86_400), strict=True))
            for cell in product(self._rows, self._columns):
                _record_number(self.formats, cell, "duration", -days if sign else days)


def _parse_xml(
    file: IO[bytes],
    on_start: Callable[[str, Attributes], None],
    on_end: Callable[[str], None] | None = None,
    on_text: Callable[[str], None] | None = None,
) -> None:
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = on_start, on_end
    parser.CharacterDataHandler = on_text
    parser.ParseFile(file)
