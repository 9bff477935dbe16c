"""Format numbers and tables as text and HTML."""

import html
import math
from collections.abc import Iterable, Sequence

_DOUBLE_DECIMALS = 16
_MIN_FIXED_EXPONENT = -8
_MAX_FIXED_EXPONENT = 7
"""Numbers with digits outside this range of decimal exponents use scientific notation."""


def format_estimate(value: float, error: float) -> str:
    """Round `value` at the second significant digit of `error`, or to four digits if that is zero or unknown."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.4g}"
    leading_exponent = _get_exponent(max(abs(value), error), _DOUBLE_DECIMALS)
    last_exponent = max(_get_exponent(error, 1) - 1, leading_exponent - _DOUBLE_DECIMALS)
    if last_exponent >= _MIN_FIXED_EXPONENT and leading_exponent < _MAX_FIXED_EXPONENT:
        return f"{round(float(value), -last_exponent):z.{max(-last_exponent, 0)}f}"
    if (digits := _get_exponent(value, _DOUBLE_DECIMALS) - last_exponent) < 0 or not value:
        return "0"
    return f"{value:.{digits}e}"


def _get_exponent(value: float, decimals: int) -> int:
    return int(f"{value:.{decimals}e}".partition("e")[2])


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a plain-text table with the first column aligned left and the others right."""
    lines = [header, *rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first_width), *map(str.rjust, cells, widths, strict=True)]).rstrip()
        for name, *cells in lines
    )


def format_html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format an HTML table, escaping every cell."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape_html(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(format_row("td", row) for row in rows)
    return f"<table><thead>{format_row('th', header)}</thead><tbody>{body}</tbody></table>"


def escape_html(text: str) -> str:
    """Escape `text`. Each dollar sign gets its own element, so that a notebook does not parse a formula."""
    return html.escape(text).replace("$", "<span>$</span>")


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, so that Matplotlib does not parse a formula in `text`."""
    return text.replace("$", r"\$")
