"""Tables for notebooks."""

import html
from collections.abc import Sequence


def html_table(rows: Sequence[Sequence[str]], caption: str = "") -> str:
    """The first row has the headings."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    # Notebooks typeset what stands between dollar signs, unless a class forbids it.
    return (
        '<table class="dataframe tex2jax_ignore mathjax_ignore">'
        + (caption and f'<caption style="caption-side: bottom">{html.escape(caption)}</caption>')
        + f"<thead>{line('th', rows[0])}</thead>"
        + f"<tbody>{''.join(line('td', row) for row in rows[1:])}</tbody></table>"
    )
