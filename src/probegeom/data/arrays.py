"""Activations and probes made elsewhere, in npz or safetensors files."""

import math
import os
import re
import zipfile
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from probegeom.data.reading.finding import matching_paths
from probegeom.errors import InputError

BLOCK_NUMBERS = 1_000_000
SUFFIXES = (".npz", ".safetensors", ".npy")
NUMPYS_TYPES = re.compile(r"BOOL|[FIU](16|32|64)|[IU]8")
STATES, TOKEN_IDS = "hidden_states", "token_ids"
LAYER_NAME = re.compile(r"(?:(?:layers?|activations?|hidden_states?|resid)[._ ]?)?(\d+)", re.I)


@dataclass(frozen=True)
class ArrayFile(ABC):
    """Arrays load one at a time, when asked for."""

    path: Path
    names: list[str]

    @abstractmethod
    def _read(self, name: str) -> NDArray[Any]: ...

    @abstractmethod
    def _read_shape(self, name: str) -> tuple[int, ...]: ...

    @abstractmethod
    def _read_blocks(self, name: str, step: int) -> Iterator[NDArray[Any]]: ...

    @property
    def is_request(self) -> bool:
        """Whether vLLM saved it, with a state for each token."""
        return STATES in self.names and TOKEN_IDS in self.names

    def load(self, name: str) -> NDArray[Any]:
        with explaining_damage(self.path):
            return _in_usual_type(self._read(name))

    def shape(self, name: str) -> tuple[int, ...]:
        with explaining_damage(self.path):
            return self._read_shape(name)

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
        """`floats` in runs of its rows."""
        step = max(BLOCK_NUMBERS // max(math.prod(self.shape(name)[1:]), 1), 1)
        with explaining_damage(self.path):
            for index, block in enumerate(self._read_blocks(name, step)):
                yield self._as_floats(name, _in_usual_type(block), index * step)

    def float_rows(self, name: str, start: int, stop: int) -> NDArray[np.floating[Any]]:
        with explaining_damage(self.path):
            return self._as_floats(name, _in_usual_type(self._read_rows(name, start, stop)), start)

    def _read_rows(self, name: str, start: int, stop: int) -> NDArray[Any]:
        return self._read(name)[start:stop]

    def _as_floats(self, name: str, array: NDArray[Any], first: int) -> NDArray[np.floating[Any]]:
        if array.dtype.kind not in "fiu":
            raise self.error(f"'{name}' holds {array.dtype}. Save it as floats.")
        if not np.isfinite(array).all():
            index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
            index[0] += first
            raise self.error(f"'{name}' holds NaN or infinity at index {index}. Repair or drop it.")
        return array.astype(np.promote_types(array.dtype, np.float32), copy=False)


class _Safetensors(ArrayFile):
    """It is opened anew for each read, since the pages of a mapped file count as memory in use."""

    def _read(self, name: str) -> NDArray[Any]:
        return self._taken(name, lambda file: file.get_tensor(name))

    def _read_rows(self, name: str, start: int, stop: int) -> NDArray[Any]:
        return self._taken(name, lambda file: file.get_slice(name)[start:stop])

    def _taken(self, name: str, take: Callable[[Any], Any]) -> NDArray[Any]:
        with safe_open(self.path, framework="numpy") as file:
            if not file.get_slice(name).get_dtype().startswith("F8"):
                return np.asarray(take(file))
        if scales := [one for one in self.names if "scale" in one]:
            raise self.error(
                f"'{name}' is in FP8 beside '{scales[0]}'. Apply that, and save floats."
            )
        with safe_open(self.path, framework="pt") as file:  # NumPy has no FP8.
            return np.asarray(take(file).float())

    def _read_shape(self, name: str) -> tuple[int, ...]:
        with safe_open(self.path, framework="numpy") as file:
            return tuple(file.get_slice(name).get_shape())

    def _read_blocks(self, name: str, step: int) -> Iterator[NDArray[Any]]:
        n_rows = self._read_shape(name)[0]
        for first in range(0, n_rows, step):
            yield self._read_rows(name, first, min(first + step, n_rows))


@dataclass(frozen=True)
class _Numpy(ArrayFile):
    """An npy file, or those in an npz file."""

    open_npy: Callable[[str], IO[bytes]]

    def _read(self, name: str) -> NDArray[Any]:
        with self.open_npy(name) as stream:
            return np.lib.format.read_array(stream)

    def _read_shape(self, name: str) -> tuple[int, ...]:
        with self.open_npy(name) as stream:
            return _npy_header(stream)[0]

    def _read_blocks(self, name: str, step: int) -> Iterator[NDArray[Any]]:
        with self.open_npy(name) as stream:
            (n_rows, *others), is_by_column, dtype = _npy_header(stream)
            if is_by_column or dtype.hasobject:
                yield self._read(name)
                return
            for first in range(0, n_rows, step):
                shape = (min(step, n_rows - first), *others)
                content = stream.read(math.prod(shape) * dtype.itemsize)
                yield np.frombuffer(content, dtype).reshape(shape)


def find_array_files(pattern: str) -> list[Path]:
    """The array files that a file, folder or glob names, in sorted order."""
    found = matching_paths(Path(pattern).expanduser())
    files = [p for p in found if p.suffix.lower() in SUFFIXES and not p.name.startswith(".")]
    for stem, count in Counter(file.stem for file in files).items():
        if count > 1:
            raise InputError(f"Two files in {pattern} are named '{stem}'. Rename one.")
    return files


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    file: ArrayFile
    with ExitStack() as opened:
        with explaining_damage(path):
            if path.suffix.lower() == ".safetensors":
                with safe_open(path, framework="numpy") as tensors:
                    file = _Safetensors(path, tensors.keys())
                    types = {tensors.get_slice(name).get_dtype() for name in file.names}
                if not all(map(NUMPYS_TYPES.fullmatch, types)):
                    import ml_dtypes  # noqa: F401  # Slow. It teaches numpy bfloat16 by name.
            elif path.suffix.lower() == ".npz":
                archive = opened.enter_context(zipfile.ZipFile(path))
                # It may unpack to more than the memory, and the system would kill us unasked.
                memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
                if any(2 * one.file_size > memory for one in archive.filelist):
                    raise MemoryError
                members = {one.removesuffix(".npy"): one for one in archive.namelist()}
                file = _Numpy(path, list(members), lambda name: archive.open(members[name]))
            else:
                file = _Numpy(path, ["weights"], lambda _: path.open("rb"))
        yield file


def _in_usual_type(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:  # LAPACK has no long double.
        with np.errstate(over="ignore"):  # The infinity is refused later.
            return array.astype(np.float64)
    # An npz file forgets bfloat16's name, and keeps it as two bytes.
    is_bfloat16 = array.dtype.kind == "V" and array.dtype.itemsize == 2
    return array.view("bfloat16").astype(np.float32) if is_bfloat16 else array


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
        raise InputError(
            f"{path} holds or claims an array too large for this machine's memory. Save fewer "
            "rows, or an array for each layer."
        ) from None
    except Exception as error:  # Damage shows in zipfile, a decompressor, NumPy or safetensors.
        if "pickle" in str(error):
            problem = "holds Python objects, which are unsafe to load. Save text with dtype=str"
        else:
            problem = f"is damaged or of another format ({error}). Save it again"
        raise InputError(f"{path} {problem}.") from None
