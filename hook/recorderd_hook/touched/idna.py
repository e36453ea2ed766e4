"""The `xn--` form of an international host name, as UTS 46 maps it.

The standard library's `idna` codec knows only the rules of 2003, under which `faß.example` is `fass.example`. Browsers
and curl now reach `xn--fa-hia.example` instead, so a name with such a letter has two forms.
"""

from unicodedata import normalize

from recorderd_format import limits

_DEVIATIONS = "ßς\u200c\u200d"
_IGNORED = (0xAD, 0x34F, *range(0x180B, 0x1810), 0x200B, *range(0x2060, 0x2065), *range(0xFE00, 0xFE10), 0xFEFF)
_MAPPED = {**dict.fromkeys(_IGNORED, ""), **dict.fromkeys(range(0xE0100, 0xE01F0), ""), 0x3002: "."}


def ascii_forms(host: str) -> list[str]:
    host = host.translate(_MAPPED)
    if len(host) > limits.HOST_CHARS:
        return []
    new = "".join([c if c in _DEVIATIONS else c.casefold() for c in normalize("NFKC", host).replace("ẞ", "ß")])
    old = new.casefold().replace("\u200c", "").replace("\u200d", "")
    forms = [normalize("NFKC", form).translate(_MAPPED) for form in {new, old}]
    return [".".join(map(_label, form.split("."))) for form in forms]


def _label(label: str) -> str:
    if label.isascii() or len(label) > 63 or not label.replace("\u200c", "").replace("\u200d", "").isprintable():
        return label
    return "xn--" + label.encode("punycode").decode()
