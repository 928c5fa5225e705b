"""Activations and probes made elsewhere, in npz or safetensors files."""

import glob
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from probegeom.errors import InputError

_TOO_LARGE = (
    "holds or claims an array too large for this machine's memory. Save fewer rows, or an array "
    "for each layer."
)
BLOCK_NUMBERS = 1_000_000
SUFFIXES = (".npz", ".safetensors", ".npy")
LAYER_NAME = re.compile(r"(?:(?:layers?|activations?|hidden_states?|resid)[._ ]?)?(\d+)", re.I)


@dataclass(frozen=True)
class ArrayFile:
    """Arrays load one at a time, when asked for. `in_blocks` reads one in runs of its rows."""

    path: Path
    names: list[str]
    load: Callable[[str], NDArray[Any]]
    shape: Callable[[str], tuple[int, ...]]
    in_blocks: Callable[[str], Iterator[NDArray[Any]]]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def one_of(self, *spellings: str) -> str | None:
        found = [name for name in self.names if name.lower() in spellings]
        if len(found) > 1:
            raise self.error(
                f"both '{found[0]}' and '{found[1]}' could be the {spellings[0]}. Keep one."
            )
        return found[0] if found else None

    def by_layer(self, suffix: str = "") -> dict[int, str]:
        """The names such as `layer_6`, or `layer6.weights` for the suffix `.weights`."""
        layers: dict[int, str] = {}
        for name in self.names:
            match = name.endswith(suffix) and LAYER_NAME.fullmatch(name.removesuffix(suffix))
            if match and layers.setdefault(int(match[1]), name) != name:
                raise self.error(f"two arrays are of layer {int(match[1])}. Keep one.")
        return dict(sorted(layers.items()))

    def floats(self, name: str) -> NDArray[np.floating[Any]]:
        """A finite array, widened to at least float32."""
        return self._as_floats(name, self.load(name), 0)

    def float_blocks(self, name: str) -> Iterator[NDArray[np.floating[Any]]]:
        first = 0
        for block in self.in_blocks(name):
            yield self._as_floats(name, block, first)
            first += len(block)

    def _as_floats(self, name: str, array: NDArray[Any], first: int) -> NDArray[np.floating[Any]]:
        if array.dtype.kind not in "fiu":
            raise self.error(f"'{name}' holds {array.dtype}. Save it as floats.")
        if not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
            index[0] += first
            raise self.error(f"'{name}' holds NaN or infinity at index {index}. Repair or drop it.")
        return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


def find_array_files(pattern: str) -> list[Path]:
    """The array files that a file, folder or glob names, in sorted order."""
    path = Path(pattern).expanduser()
    if path.exists():
        found = list(path.iterdir()) if path.is_dir() else [path]
    else:
        found = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    files = sorted(p for p in found if p.suffix.lower() in SUFFIXES and not p.name.startswith("."))
    stems = [file.stem for file in files]
    for file in files:
        if stems.count(file.stem) > 1:
            raise InputError(f"Two files in {pattern} are named '{file.stem}'. Rename one.")
    return files


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    import ml_dtypes  # Teaches numpy bfloat16, which safetensors then finds by name.
    from safetensors import safe_open

    def in_usual_type(array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.kind == "f" and array.dtype.itemsize > 8:  # LAPACK has no long double.
            with np.errstate(over="ignore"):  # The infinity is refused later.
                return array.astype(np.float64)
        # An npz file forgets bfloat16's name, and keeps it as two bytes.
        is_bfloat16 = array.dtype.kind == "V" and array.dtype.itemsize == 2
        return array.view(ml_dtypes.bfloat16).astype(np.float32) if is_bfloat16 else array

    def load(name: str) -> NDArray[Any]:
        with explaining_damage(path):
            return in_usual_type(read(name))

    def shape(name: str) -> tuple[int, ...]:
        with explaining_damage(path):
            if is_safetensors:
                return tuple(tensors.get_slice(name).get_shape())
            with stream_of(name) as stream:
                return _npy_header(stream)[0]

    def in_blocks(name: str) -> Iterator[NDArray[Any]]:
        n_rows, *others = shape(name)
        step = max(BLOCK_NUMBERS // max(math.prod(others), 1), 1)
        with explaining_damage(path):
            if is_safetensors:
                for first in range(0, n_rows, step):
                    # Opened anew, since the pages of a mapped file count as memory in use.
                    with safe_open(path, framework="numpy") as mapped:
                        yield in_usual_type(
                            mapped.get_slice(name)[first : min(first + step, n_rows)]
                        )
                return
            with stream_of(name) as stream:
                _, is_by_column, dtype = _npy_header(stream)
                if is_by_column or dtype.hasobject:
                    yield load(name)
                    return
                for first in range(0, n_rows, step):
                    size = (min(step, n_rows - first), *others)
                    content = stream.read(math.prod(size) * dtype.itemsize)
                    yield in_usual_type(np.frombuffer(content, dtype).reshape(size))

    is_safetensors = path.suffix.lower() == ".safetensors"
    stream_of: Callable[[str], IO[bytes]]
    with ExitStack() as files:
        with explaining_damage(path):
            if is_safetensors:
                tensors = files.enter_context(safe_open(path, framework="numpy"))
                names, read = tensors.keys(), tensors.get_tensor
            elif path.suffix.lower() == ".npz":
                members = files.enter_context(zipfile.ZipFile(path))
                _check_fits(path, max((one.file_size for one in members.filelist), default=0))
                by_name = {one.removesuffix(".npy"): one for one in members.namelist()}
                names, stream_of = list(by_name), lambda name: members.open(by_name[name])
            else:
                names, stream_of = ["weights"], lambda _: path.open("rb")
            if not is_safetensors:
                read = partial(_read_npy, stream_of)
        yield ArrayFile(path, names, load, shape, in_blocks)


def _read_npy(stream_of: Callable[[str], IO[bytes]], name: str) -> NDArray[Any]:
    with stream_of(name) as stream:
        return np.lib.format.read_array(stream)


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether the array is stored by column, and its type."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, FileNotFoundError, PermissionError):
        raise
    except (MemoryError, OverflowError):
        raise InputError(f"{path} {_TOO_LARGE}") from None
    except Exception as error:  # Damage shows in zipfile, a decompressor, NumPy or safetensors.
        if "pickle" in str(error):
            problem = "holds Python objects, which are unsafe to load. Save text with dtype=str"
        else:
            problem = f"is damaged or of another format ({error}). Save it again"
        raise InputError(f"{path} {problem}.") from None


def _check_fits(path: Path, n_bytes: int) -> None:
    """A small archive can unpack to more than the memory, and the system would kill us unasked."""
    if 2 * n_bytes > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        raise InputError(f"{path} {_TOO_LARGE}")
