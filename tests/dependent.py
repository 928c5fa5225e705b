"""Rows that are not independent, with one label from a coin for each set of them."""

import zlib

import numpy as np

from probegeom.data.domain import Domain, Row, ungrouped_keys

SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]


def sentence(rng, n_words=9):
    return " ".join("".join(pair) for pair in rng.choice(SYLLABLES, (n_words, 2))) + "."


def retyped(text, rng):
    """With one word changed."""
    words = text.split()
    words[rng.integers(len(words) - 1)] = sentence(rng, 1)[:-1]
    return " ".join(words)


def chat(prompt, reply, label=None, system=None):
    messages = (*[("system", system)] * bool(system), ("user", prompt), ("assistant", reply))
    return Row(reply, label, reply, messages)


def replies(rng, n_sets=60, n_each=5):
    sets = [(sentence(rng), int(rng.integers(2))) for _ in range(n_sets)]
    return [chat(prompt, sentence(rng), label) for prompt, label in sets for _ in range(n_each)]


def near_copies(rng, n_sets=60, n_each=5):
    rows = []
    for text, label in [(sentence(rng, 14), int(rng.integers(2))) for _ in range(n_sets)]:
        texts = [text, *(retyped(text, rng) for _ in range(n_each - 1))]
        rows += [Row(one, label, one) for one in texts]
    return rows


def transcripts(rng, n_sets=60, n_each=5):
    """Each prompt and reply as one plain text."""
    texts = [(f"Q: {r.messages[0][1]}\nA: {r.text}", r.label) for r in replies(rng, n_sets, n_each)]
    return [Row(text, label, text) for text, label in texts]


def jittered(rng, n_sets=60, n_each=5, width=64, noise=0.3):
    """Activations and their labels."""
    rows = rng.normal(size=(n_sets, width)).repeat(n_each, axis=0)
    return rows + noise * rng.normal(size=rows.shape), rng.integers(2, size=n_sets).repeat(n_each)


def as_domain(rows, name="d"):
    return Domain(name, name, tuple(rows), "")


def array_domain(labels, name="d"):
    keys = ungrouped_keys(name, len(labels))
    return as_domain(map(Row, keys, map(int, labels), keys), name)


def read_words(rows, width=128):
    """The activations of a model that knows which words it has seen, and nothing else."""
    found = np.zeros((len(rows), width))
    for state, row in zip(found, rows, strict=True):
        for code in (zlib.crc32(word.encode()) for word in row.wording.split()):
            state[code % width] += 1 if code & 2**20 else -1
    return found
