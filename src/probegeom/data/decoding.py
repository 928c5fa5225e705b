"""From a text file's bytes to its characters."""

import re
from pathlib import Path

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from probegeom.errors import InputError

# Detectors often confuse code pages in short files, so only Windows' Western one is a candidate.
_WITHOUT_MARK = ["utf_16_le", "utf_16_be", "cp1252"]
_GARBLED = re.compile("Ã[\xa0-\xbf]|â€|\ufffd")
_SETTING = ", or set data.encoding=... to the encoding of all its lines"


def decode(
    data: bytes, source: str, chosen: str | None, *, other_fix: str = _SETTING
) -> tuple[str, str, list[str]]:
    """The text, with LF line ends, its encoding, and notes on whatever is unsure."""
    encoding = (identify_sig_or_bom(data)[0] or chosen or _detect(data)).replace("_", "-")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown data.encoding={chosen}. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        line = data[: getattr(error, "start", 0)].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{source}, line {line}: not valid {encoding}. Save the file as UTF-8{other_fix}."
        ) from None
    # Files that were joined keep their marks, and old tools end a file with Ctrl-Z or NULs.
    text = re.sub("(?m)^\ufeff+", "", re.sub(r"\r+\n|\r", "\n", text)).rstrip("\x1a\0")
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
    if _GARBLED.search(text):
        notes.append("Some letters look garbled by an earlier conversion. They were kept as found.")
    return text, encoding, notes


def read_text(path: Path) -> str:
    """UTF-8, or what the file's byte-order mark names. A list of words is too short to guess."""
    try:
        return decode(path.read_bytes(), str(path), "utf-8", other_fix="")[0]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _detect(data: bytes) -> str:
    """The detector judges by how odd a text looks, so it is not asked about valid UTF-8. Nor may
    it garble UTF-8 that has a stray byte: that file is refused at the byte."""
    if data.decode(errors="ignore").encode() == data and b"\0" not in data.rstrip(b"\0"):
        return "utf-8"
    best = from_bytes(data, cp_isolation=_WITHOUT_MARK, preemptive_behaviour=False).best()
    return best.encoding if best and not _GARBLED.search(str(best)) else "utf-8"
