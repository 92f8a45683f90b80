"""Users' text on a terminal."""


def printable(text: str) -> str:
    """Spell out control and direction characters, so that text can't steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
