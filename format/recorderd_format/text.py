"""Text from an agent stays text wherever it is shown."""


def printable(text: str) -> str:
    """Spell out control characters, direction overrides and lone surrogates as escapes."""
    if text.isprintable():
        return text
    return "".join([c if c.isprintable() else c.encode("unicode_escape").decode() for c in text])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def some(items: list[str], count: int, at_most: int = 8) -> str:
    """The first few of `count` things, and how many more there are."""
    more = count - min(at_most, len(items))
    return ", ".join(items[:at_most]) + (f" and {more:,} more" if more else "")
