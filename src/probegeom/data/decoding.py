"""From a text file's bytes to its characters."""

import re
from pathlib import Path

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from probegeom.errors import InputError

# What other code pages turn into when they are read as Western European.
_NOT_WESTERN = re.compile(
    r"[À-ÿ]{4}|[a-z][À-ÖØ-ÞŠŒŽŸ]|[A-Za-z][À-ÖØ-ÞŠŒŽŸ][a-z]|[A-Za-z][¡-¬¯-³µ¶¸-¿†‡ˆ‰‹›˜ƒ‚„][a-z]"
    r"|[ÒÔ]\w[^\n]*[ÓÕ]|[^\x00-\x7f]{6}"
)
_GARBLED = re.compile("Ã[\xa0-\xbf]|â€|\ufffd")
_SETTING = ", or set data.encoding=... to the encoding of all its lines"


class EncodingError(InputError):
    """The bytes are not text in the encoding that was chosen, or in any that is detected."""


def encodable(name: str) -> str:
    """With any half of a character spelled out. JSON and file names can hold one, but no output."""
    return name.encode(errors="backslashreplace").decode()


def decode(
    data: bytes, source: str, chosen: str | None, *, other_fix: str = _SETTING
) -> tuple[str, str, list[str]]:
    """The text, with LF line ends, its encoding, and notes on whatever is unsure."""
    encoding = (identify_sig_or_bom(data)[0] or chosen or _detect(data, source)).replace("_", "-")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown data.encoding={chosen}. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].decode(encoding, "replace").count("\n") + 1
        raise EncodingError(
            f"{source}, line {line}: not valid {encoding}. Save the file as UTF-8{other_fix}."
        ) from None
    if "\r" in text:
        text = re.sub(r"\r+\n|\r", "\n", text)
    # Files that were joined keep their marks, and old tools end a file with Ctrl-Z or NULs.
    if "\ufeff" in text:
        text = re.sub("(?m)^\ufeff+", "", text)
    text = text.rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{source}, line {line}: a NUL byte, which text does not hold. Remove it{other_fix}."
        )
    notes = []
    if encoding == "cp1252" and not chosen:
        notes.append(
            "The file is not UTF-8, so its encoding was guessed as cp1252. "
            "Check its accented letters, or set data.encoding."
        )
    if not text.isascii() and _GARBLED.search(text):
        notes.append("Some letters look garbled by an earlier conversion. They were kept as found.")
    return text, encoding, notes


def read_text(path: Path) -> str:
    """UTF-8, or what the file's byte-order mark names. A list of words is too short to guess."""
    try:
        return decode(path.read_bytes(), str(path), "utf-8", other_fix="")[0]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _detect(data: bytes, source: str) -> str:
    """Libraries that guess misread or refuse short Western files, so theirs is only a hint."""
    even, odd = data[:2000:2].count(0), data[1:2000:2].count(0)
    if abs(even - odd) > len(data[:2000]) / 20:
        return "utf-16-be" if even > odd else "utf-16-le"
    if data.isascii():
        return "utf-8"
    text = data.decode(errors="surrogateescape")
    # UTF-8 with a few stray bytes must fail at those: another encoding would garble the rest.
    n_stray = len(re.findall("[\udc80-\udcff]", text))
    if len(text) - len(text.encode("ascii", "ignore")) >= 2 * n_stray:
        return "utf-8"
    text = data.decode("cp1252", "replace")
    if not (unlikely := _NOT_WESTERN.search(text) or _GARBLED.search(text)):
        return "cp1252"
    line, best = text.count("\n", 0, unlikely.start()) + 1, from_bytes(data[:200_000]).best()
    raise EncodingError(
        f"{source}, line {line}: neither UTF-8 nor Western European text. Save it as UTF-8, or "
        f"set data.encoding=...{f' (perhaps {best.encoding})' if best else ''}."
    )
