"""Tables of text for the terminal, Markdown, LaTeX and Word. Users' names stay text in each."""

import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import docx
import numpy as np
from docx.document import Document
from docx.oxml.ns import qn
from docx.oxml.parser import OxmlElement
from docx.shared import Inches, Mm, Pt, RGBColor
from matplotlib.figure import Figure

from anomexpert.pages.charts import figure_bytes
from anomexpert.pages.text_table import Column, Part, TextTable, parts_of


def terminal(table: TextTable) -> str:
    return table.as_text() + "\n* best, + second." * table.is_ranked


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<>&~$\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown_table(table: TextTable) -> str:
    """Without its title."""
    marks = ("{}", "**{}**", "*{}*")
    rows = [list(map(markdown_text, table.header)), ["---"] + ["---:"] * (len(table.header) - 1)]
    rows += [[marks[c.rank].format(markdown_text(c.text)) for c in row] for row in table.rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    blocks = [f"{markdown_text(table.title)}\n\n{markdown_table(table)}" for table in tables]
    key = ["Bold is best, italic second."] if any(table.is_ranked for table in tables) else []
    remarks = "\n".join(f"- {markdown_text(note)}" for note in [*key, *notes])
    return "\n\n".join([*blocks, remarks]) + "\n"


_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    '"': "''",
    "±": r"$\pm$",
    "−": "$-$",
    "†": r"\dag{}",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_LATEX |= {chr(ord("α") + index): f"$\\{name}$" for index, name in enumerate(_GREEK.split())}
_LATEX |= {"π": r"$\pi$", "ρ": r"$\rho$", "σ": r"$\sigma$", "τ": r"$\tau$"}
# In digits: the width of a line, and the gap between two columns.
_OWN_PAGE, _JOURNAL_PAGE = (120, 3), (80, 1)
_NARROWEST = 14
_LINES_ON_A_PAGE, _MOST_FLOATS = 45, 12
_LATEX_FILE = r"""% Compile this file by itself, or \input it into a document. It needs no package.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\finishtables{}
\else
  \documentclass{article}
  \setlength{\textwidth}{18cm}\setlength{\oddsidemargin}{-1cm}
  \def\finishtables{\end{document}}
  \begin{document}
\fi
"""
_RANKS = "Bold is best, underlined second."
# A line of Springer's LNCS is 122 mm. In a narrower one, graphicx shrinks the table if it is there.
_FITTED = r"""\ifdim\wd0>\linewidth\ifdefined\resizebox
  \setbox2=\box0 \sbox0{\resizebox{\linewidth}{!}{\usebox2}}
\fi\fi
\usebox0"""


def latex(
    tables: Sequence[TextTable],
    notes: Sequence[str],
    text: Mapping[str, Sequence[str]] | None = None,
) -> str:
    """A whole document. `text` has the paragraphs under each heading, and `notes` come last."""
    lines = [_LATEX_FILE]
    for heading, paragraphs in (text or {}).items():
        lines += [rf"\subsection*{{{heading}}}", latex_paragraphs(paragraphs)]
    pieces = [piece for table in tables for piece in _latex_pieces(table, _OWN_PAGE)]
    for index, (title, columns) in enumerate(pieces):
        if index and not index % _MOST_FLOATS:
            lines.append(r"\clearpage")
        lines += [
            rf"\begin{{table}}[htbp]\centering\footnotesize\caption{{{_latex_text(title)}}}\medskip",
            _tabular(columns, _OWN_PAGE),
            r"\end{table}",
        ]
    remarks = [_RANKS, *notes] if any(table.is_ranked for table in tables) else notes
    if remarks:
        lines += [r"\subsection*{Notes}", latex_paragraphs(remarks)]
    return "\n".join([*lines, r"\finishtables", ""])


def latex_float(table: TextTable, label: str) -> str:
    """One table for a manuscript, with its title as the caption, and nothing around it."""
    lines = []
    for index, (title, columns) in enumerate(_latex_pieces(table, _JOURNAL_PAGE)):
        caption = f"{title} {_RANKS}" if table.is_ranked and not index else title
        name = re.sub("[^A-Za-z0-9]+", "-", label) + (f"-{index + 1}" if index else "")
        lines += [
            r"\begin{table}[htbp]\centering",
            rf"\caption{{{_latex_text(caption)}}}\label{{tab:{name}}}\medskip",
            r"\scriptsize\setlength{\tabcolsep}{2pt}\renewcommand{\arraystretch}{1.2}",
            rf"\sbox0{{{_tabular(columns, _JOURNAL_PAGE)}}}",
            _FITTED,
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])


def latex_paragraphs(paragraphs: Sequence[str]) -> str:
    return "\n".join(f"{_latex_text(paragraph)}\n" for paragraph in paragraphs)


def _tabular(columns: Sequence[Column], page: tuple[int, int]) -> str:
    marks = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}")
    rows = zip(*(column.cells for column in columns), strict=True)
    lines = [
        rf"\begin{{tabular}}{{{_latex_alignments(columns, page)}}}\hline",
        " & ".join(_latex_text(column.name) for column in columns) + r" \\ \hline",
        *(
            " & ".join(marks[cell.rank].format(_latex_text(cell.text)) for cell in row) + r" \\"
            for row in rows
        ),
        r"\hline\end{tabular}",
    ]
    return "\n".join(lines)


def _latex_pieces(table: TextTable, page: tuple[int, int]) -> Iterator[tuple[str, list[Column]]]:
    """A float cannot break, so a table that is too wide or too long for a page is cut."""
    title = table.title
    for part in parts_of(table):
        heights = np.ones(len(table.rows))
        for column, width in zip(part.columns, _latex_widths(part.columns, page), strict=True):
            lengths = np.array([_latex_length(cell.text) for cell in column.cells])
            heights = np.maximum(heights, np.ceil(lengths / (width or np.inf)))
        pages = (heights.cumsum() - 1) // _LINES_ON_A_PAGE
        for number in np.unique(pages) if table.rows else [0]:
            chosen = pages == number
            yield title, [Column(c.name, list(compress(c.cells, chosen))) for c in part.columns]
            title = f"{table.title} (continued)"


def _latex_widths(columns: Sequence[Column], page: tuple[int, int]) -> list[int | None]:
    """The width in digits of each column that must wrap for the table to fit, or else None."""
    natural = [max(map(_latex_length, [c.name, *(x.text for x in c.cells)])) for c in columns]
    widths = np.array(natural)
    may_wrap = np.array([c.is_text or _latex_length(c.name) > _NARROWEST for c in columns])
    may_wrap[0] = True
    line, gap = page
    while widths.sum() + gap * len(widths) > line and (widths * may_wrap).max() > _NARROWEST:
        widths[(widths * may_wrap).argmax()] -= 1
    return [None if w == whole else int(w) for w, whole in zip(widths, natural, strict=True)]


def _latex_alignments(columns: Sequence[Column], page: tuple[int, int]) -> str:
    return "".join(
        f"p{{{width / 2:g}em}}" if width else "l" if column is columns[0] or column.is_text else "r"
        for column, width in zip(columns, _latex_widths(columns, page), strict=True)
    )


def _latex_length(text: str) -> int:
    return sum(len(code) if code.startswith("(U+") else 1 for code in map(_latex_character, text))


def _latex_text(text: str) -> str:
    plain = unicodedata.normalize("NFC", " ".join(text.split()))
    # LaTeX would join the two hyphens of a flag into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_character, plain)))


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack, so such a one is shown by its code."""
    if character in _LATEX:
        return _LATEX[character]
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_set = " " <= base <= "~" and set(accents) <= set(
        "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
    )
    if (is_set and len(accents) < 2 and character < "\u0180") or character in "ßæÆøØłŁœŒ×–—":
        return character
    return f"(U+{ord(character):04X})"


_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_WORD_WIDTH = 180  # In mm, on A4.
_WORD_DPI, _WIDEST_COLUMN, _MOST_ROWS_KEPT_TOGETHER = 200, 60, 20


def word_document(
    tables: Sequence[TextTable], text: Mapping[str, Sequence[str]], figures: Mapping[str, Figure]
) -> bytes:
    """As in a manuscript: the paragraphs under each heading, the tables, and then the figures.

    `figures` are by their captions.
    """
    document = docx.Document()
    document.core_properties.author, document.core_properties.comments = "", ""
    document.styles["Normal"].font.size = Pt(9)
    for heading in ("Heading 2", "Heading 3"):
        document.styles[heading].font.color.rgb = RGBColor(0, 0, 0)
    page = document.sections[0]
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = Mm((210 - _WORD_WIDTH) / 2)
    for heading, paragraphs in text.items():
        document.add_heading(heading, 2)
        for paragraph in paragraphs:
            document.add_paragraph(_word_text(paragraph))
    for number, table in enumerate(tables, 1):
        for index, part in enumerate(parts_of(table)):
            title = f"Table {number}{' (continued)' if index else ''}. {table.title}"
            document.add_heading(_word_text(title), 3)
            _add_table(document, part)
    for number, (caption, figure) in enumerate(figures.items(), 1):
        document.add_heading(_word_text(f"Figure {number}. {caption}"), 3)
        width = min(Inches(figure.get_figwidth()), Mm(_WORD_WIDTH))
        document.add_picture(io.BytesIO(figure_bytes(figure, "png", _WORD_DPI)), width)
    content_of_file = io.BytesIO()
    document.save(content_of_file)
    return content_of_file.getvalue()


def _add_table(document: Document, part: Part) -> None:
    grid = document.add_table(0, len(part.columns), "Light Shading")
    for name, value in (("w:noHBand", "1"), ("w:val", "06A0")):  # Journals want no grey rows.
        grid._tbl.tblPr.xpath("w:tblLook")[0].set(qn(name), value)
    # A column of sentences gets most of the room.
    widths = [min(max(c.width + 2, c.longest // 2), _WIDEST_COLUMN) for c in part.columns]
    for in_word, width in zip(grid.columns, widths, strict=True):
        in_word.width = Mm(_WORD_WIDTH * width / sum(widths))
    texts = ([c.name, *(cell.text for cell in c.cells)] for c in part.columns)
    for index, contents in enumerate(zip(*texts, strict=True)):
        row = grid.add_row()
        # No row breaks across pages, and the header is repeated on each.
        for rule in ["w:cantSplit"] if index else ["w:cantSplit", "w:tblHeader"]:
            row._tr.get_or_add_trPr().append(OxmlElement(rule))
        for cell, content in zip(row.cells, contents, strict=True):
            cell.text = "\n".join(map(_word_text, content.split("\n")))
        if index < len(part.columns[0].cells) < _MOST_ROWS_KEPT_TOGETHER:
            for cell in row.cells:
                cell.paragraphs[0].paragraph_format.keep_with_next = True


def _word_text(text: str) -> str:
    return _NOT_IN_XML.sub(" ", text)
