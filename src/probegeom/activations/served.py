"""The files that vLLM's `extract_hidden_states` saves, one for each request, and their text."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from probegeom.activations.templates import STAND_IN, Writer, whole
from probegeom.data.arrays import STATES, TOKEN_IDS, find_array_files, open_arrays
from probegeom.data.reading.transcripts import read_transcript, template_mark
from probegeom.errors import InputError
from probegeom.files import write_whole
from probegeom.hashing import digest, row_digests

# Readers must be given its name, or they would take the turns out of each cell and drop `logged`.
COLUMN = "request"


@dataclass(frozen=True, eq=False)
class Request:
    """Its states have the `shape` (token, layer, feature). Where vLLM took the start of the prompt
    from its prefix cache, they are those of the last tokens alone."""

    path: Path
    ids: NDArray[np.int64]
    shape: tuple[int, ...]

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_arrays(path) as file:
            if not file.is_request:
                raise file.error(
                    f"it lies among vLLM's states, and has no {STATES} and {TOKEN_IDS}."
                )
            ids, shape = file.load(TOKEN_IDS), file.shape(STATES)
            if (
                ids.ndim != 1
                or ids.dtype.kind not in "iu"
                or len(shape) != 3
                or shape[0] > len(ids)
            ):
                raise file.error(
                    f"it has states of shape {shape} for token ids of shape {ids.shape}. Save "
                    "(tokens, layers, width) and (tokens,), as vLLM does."
                )
        return cls(path, ids.astype(np.int64), shape)

    @property
    def n_missing(self) -> int:
        return len(self.ids) - self.shape[0]

    def states(self, first: int, last: int) -> NDArray[np.float32]:
        """Of the tokens from one position to another, with both."""
        with open_arrays(self.path) as file:
            rows = file.float_rows(STATES, first - self.n_missing, last + 1 - self.n_missing)
        return rows.astype(np.float32, copy=False)

    def text(self, tokenizer: Any, *, is_bare: bool = False) -> str:
        if not 0 <= self.ids.min(initial=0) <= self.ids.max(initial=0) < len(tokenizer):
            raise InputError(f"{self.path} has tokens that the model lacks. Name the served model.")
        options = {"skip_special_tokens": is_bare, "clean_up_tokenization_spaces": False}
        return str(tokenizer.decode(self.ids.tolist(), **options))


def holds_requests(path: str) -> bool:
    if not (files := find_array_files(path)):
        return False
    with open_arrays(files[0]) as file:
        return file.is_request


def read_requests(paths: Iterable[str]) -> list[Request]:
    found: list[Request] = []
    for path in paths:
        if not (files := find_array_files(path)):
            raise InputError(f"{path} has no safetensors files. Name vLLM's shared_storage_path.")
        found += map(Request.read, files)
    return found


def requests_digest(requests: Sequence[Request]) -> str:
    """A last state depends on all the weights and tokens before it, and stands for the others."""
    lasts = ((one, len(one.ids) - 1) for one in requests if one.shape[0])
    return digest(
        [
            [one.shape, row_digests([one.ids[None], one.states(at, at)[0].reshape(1, -1)])]
            for one, at in lasts
        ]
    )


def write_as_text(path: str, tokenizer: Any, folder: Path) -> Path:
    """The requests as a log in JSON Lines, where each one's id is its file's name."""
    write = Writer(tokenizer, whole)
    asked, asking = (write.apply([STAND_IN], None, asking=one) for one in (False, True))
    opening = asking.removeprefix(asked).strip() if tokenizer.chat_template else ""
    cells = {one.path.stem: _as_cell(one, tokenizer, opening) for one in read_requests([path])}
    if not any(cells.values()):
        raise InputError(
            f"The requests in {path} end before any reply. Give vLLM include_output_tokens in "
            "kv_transfer_params, or send each chat with its reply as the prompt."
        )
    place = Path(path).expanduser().resolve()
    name = place.stem if place.exists() else place.parent.name
    content = "".join(json.dumps({"id": key, COLUMN: one}) + "\n" for key, one in cells.items())
    write_whole(file := folder / f"requests-{digest(content)[:12]}/{name}.jsonl", content.encode())
    return file


def _as_cell(request: Request, tokenizer: Any, opening: str) -> Any:
    """`opening` is what the template puts before a reply. A chat without a reply is left empty,
    since its question must not be scored as one."""
    text = request.text(tokenizer)
    if template_mark(text):
        chat = read_transcript(text.rstrip().removesuffix(opening), is_prompt=False)
        return {"messages": chat.turns, "logged": chat.logged} if chat else ""
    if not opening or opening not in text:
        return request.text(tokenizer, is_bare=True)
    before, found, after = text.rstrip().removesuffix(opening).rpartition(opening)
    for special in tokenizer.all_special_tokens:
        after = after.replace(special, "\0")
    reply, *later = after.split("\0")
    if not found or not reply.strip() or "".join(later).strip():
        return ""
    turns = [{"role": "user", "content": before}, {"role": "assistant", "content": reply.strip()}]
    logged = before + found + reply.removesuffix(reply.lstrip())
    return {"messages": turns, "logged": logged}
