"""From a text file's bytes to its characters."""

import codecs
import re

from probegeom.errors import InputError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
# What other code pages turn into when they are read as Western European.
_NOT_WESTERN = re.compile(
    r"[À-ÿ]{4}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[A-Za-z][À-ÖØ-ÞŠŒŽŸ][a-z]|[A-Za-z][¡-¬¯-³µ¶¸-¿†‡ˆ‰‹›˜ƒ‚„][a-z]"
    r"|[ÒÔ]\w[^\n]*[ÓÕ]|\ufffd|[^\x00-\x7f]{6}"
)
_UTF8_READ_AS_WESTERN = re.compile("Ã[\xa0-\xbf]|â€")


def decode(data: bytes, source: str, chosen: str | None) -> tuple[str, str, list[str]]:
    """The text, with LF line ends, its encoding, and notes on whatever is unsure."""
    notes = []
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    encoding = marked or chosen or _unicode_encoding(data)
    if encoding is None:
        encoding = _legacy_encoding(data, source)
        notes.append(
            f"The file is not UTF-8, so its encoding was guessed as {encoding}. "
            "Check its accented letters, or set data.encoding."
        )
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown data.encoding={encoding}. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        before = data[: getattr(error, "start", 0)].decode(encoding, "replace")
        line = before.count("\n") + 1
        raise InputError(
            f"{source}, line {line}: not valid {encoding}. "
            "Save the file as UTF-8, or set data.encoding=... to the encoding of all its lines."
        ) from None
    # Files that were joined keep their marks, and old tools end a file with Ctrl-Z or NULs.
    text = re.sub("(?m)^\ufeff+", "", re.sub(r"\r+\n|\r", "\n", text)).rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{source}, line {line}: a NUL byte, which text does not hold. "
            "Remove it, or set data.encoding=..."
        )
    if "\ufffd" in text or _UTF8_READ_AS_WESTERN.search(text):
        notes.append("Some letters look garbled by an earlier conversion. They were kept as found.")
    return text, encoding, notes


def _unicode_encoding(data: bytes) -> str | None:
    head = data[:2000]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(even - odd) > len(head) / 20:
        return "utf-16-be" if even > odd else "utf-16-le"
    text = data.decode(errors="surrogateescape")
    invalid = len(re.findall("[\udc80-\udcff]", text))
    valid = len(text) - len(text.encode("ascii", "ignore")) - invalid
    # UTF-8 with a few stray bytes must fail at those: another encoding would garble the rest.
    return "utf-8" if valid >= invalid else None


def _legacy_encoding(data: bytes, source: str) -> str:
    """Only Windows' Western code page is assumed, since detectors often err on short files."""
    text = data.decode("cp1252", "replace")
    odd = _NOT_WESTERN.search(text) or _UTF8_READ_AS_WESTERN.search(text)
    if odd is None:
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(data[:200_000]).best()
    line = text.count("\n", 0, odd.start()) + 1
    raise InputError(
        f"{source}, line {line}: neither UTF-8 nor Western European text. Save it as UTF-8, or "
        f"set data.encoding=...{f' (perhaps {best.encoding})' if best else ''}."
    )
