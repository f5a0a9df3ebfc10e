"""Showing users' text safely."""


def printable(text: str) -> str:
    """The text with control characters spelt out, so that a terminal shows them and obeys none."""
    # The joiners are part of ordinary spelling in Persian and the Indic scripts.
    return "".join(
        symbol if symbol.isprintable() or symbol in "\u200c\u200d" else ascii(symbol)[1:-1] for symbol in text
    )
