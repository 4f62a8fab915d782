"""XLS and XLSB workbooks. Their library gives values and dates, but no formats."""

import io

from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from tembory_nodes.chat.documents.reading import Reading, encrypted
from tembory_nodes.chat.documents.sheets.grid import Grid
from tembory_nodes.chat.documents.sheets.values import general

_LEFT_OUT = (
    "number formats (19% reads as 0.19), raised and lowered text (450² may read as 4502), what is struck out or "
    "hidden (it reads like the rest), links, text boxes, comments, pictures and charts, which only XLSX gives"
)


def read_workbook(data: bytes, reading: Reading) -> str:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise encrypted(reading.name) from None
    texts = []
    for about in book.sheets_metadata:
        reading.spend("pages")
        if about.visible != SheetVisibleEnum.Visible:
            texts.append(reading.skip(f'the hidden sheet "{about.name}"'))
        elif about.typ == SheetTypeEnum.WorkSheet:
            sheet, grid = book.get_sheet_by_name(about.name), Grid(about.name, reading)
            reading.spend("stored cells", sheet.height * sheet.width)
            top, left = sheet.start or (0, 0)
            for row, values in enumerate(sheet.to_python(), top + 1):
                for column, value in enumerate(values, left + 1):
                    grid.put(row, column, general(value))
            for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
                grid.merged.append((left + 1, top + 1, right + 1, bottom + 1))
            texts.append(grid.text())
    return "\n\n".join(filter(None, [*texts, reading.skip(_LEFT_OUT)]))
