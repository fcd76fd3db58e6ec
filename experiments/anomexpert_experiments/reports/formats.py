"""Tables of text for the terminal, Markdown and LaTeX. Users' names stay text in each."""

import re
import textwrap
import unicodedata
from collections.abc import Sequence

from anomexpert.pages.tables import TextTable


def terminal(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    key = ["* best, + second."] if any(table.is_ranked for table in tables) else []
    remarks = "\n".join(textwrap.fill(note, 100) for note in [*key, *notes])
    return "\n" + "\n\n".join([*(table.as_text() for table in tables), remarks]) + "\n"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<>&~$\[]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def markdown(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        marks = ("{}", "**{}**", "*{}*")
        rows = [
            list(map(markdown_text, table.header)),
            ["---"] + ["---:"] * (len(table.header) - 1),
        ]
        rows += [
            [marks[cell.rank].format(markdown_text(cell.text)) for cell in row]
            for row in table.rows
        ]
        blocks += [markdown_text(table.title), "\n".join(f"| {' | '.join(row)} |" for row in rows)]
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
    "≤": r"$\le$",
    "≥": r"$\ge$",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_LATEX |= {chr(ord("α") + index): f"$\\{name}$" for index, name in enumerate(_GREEK.split())}
_LATEX |= {"π": r"$\pi$", "ρ": r"$\rho$", "σ": r"$\sigma$", "τ": r"$\tau$"}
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


def latex(tables: Sequence[TextTable], notes: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return "".join(map(_latex_character, unicodedata.normalize("NFC", " ".join(text.split()))))

    lines = [_LATEX_FILE]
    for table in tables:
        marks = ("{}", r"\textbf{{{}}}", r"\underline{{{}}}")
        rows = [[marks[cell.rank].format(escape(cell.text)) for cell in row] for row in table.rows]
        remarks = ["Bold is best, underlined second.", *notes] if table is tables[0] else []
        lines += [
            rf"\begin{{table}}[htbp]\centering\footnotesize\caption{{{escape(table.title)}}}\medskip",
            rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}\hline",
            " & ".join(map(escape, table.header)) + r" \\ \hline",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\hline\end{tabular}\par\medskip\raggedright",
            *map(escape, remarks),
            r"\end{table}",
        ]
    return "\n".join([*lines, r"\finishtables", ""])


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack, so such a one is shown by its code."""
    if character in _LATEX:
        return _LATEX[character]
    base, *accents = list(unicodedata.normalize("NFD", character))
    is_set = base.isascii() and set(accents) <= set(
        "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
    )
    if (is_set and len(accents) < 2 and character < "\u0180") or character in "ßæÆøØłŁœŒ×–—":
        return character
    return f"(U+{ord(character):04X})"
