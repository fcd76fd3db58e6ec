"""Tables of text as a Word document."""

import io
import re
from collections.abc import Mapping, Sequence

import docx
from docx.shared import Mm, Pt

from anomexpert.pages.text_table import TextTable, parts_of

_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
TEXT_WIDTH = 180  # In mm, on A4.


def word_document(tables: Sequence[TextTable], text: Mapping[str, Sequence[str]]) -> bytes:
    """`text` has the paragraphs under each heading, which come before the tables."""
    document = docx.Document()
    document.core_properties.author, document.core_properties.comments = "", ""
    document.styles["Normal"].font.size = Pt(9)
    page = document.sections[0]
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = Mm((210 - TEXT_WIDTH) / 2)
    for heading, paragraphs in text.items():
        document.add_heading(heading, 2)
        for paragraph in paragraphs:
            document.add_paragraph(_plain(paragraph))
    for table in tables:
        for part in parts_of(table):
            document.add_heading(_plain(table.title), 3)
            grid = document.add_table(0, len(part.columns), "Light List")
            for in_word, column in zip(grid.columns, part.columns, strict=True):
                in_word.width = Mm(TEXT_WIDTH * column.width / part.width)
            texts = ([c.name, *(cell.text for cell in c.cells)] for c in part.columns)
            for row in zip(*texts, strict=True):
                for cell, content in zip(grid.add_row().cells, row, strict=True):
                    cell.text = _plain(content)
    content_of_file = io.BytesIO()
    document.save(content_of_file)
    return content_of_file.getvalue()


def _plain(text: str) -> str:
    return _NOT_IN_XML.sub(" ", text)
