"""The time and memory that finding groups takes, beyond the rows, and how many it finds.

    python benchmarks/groups.py [N_ROWS]

Every five rows belong together: as replies to one prompt, as copies of a text with one word
changed, or as activations with a little noise. Each kind runs in a process of its own.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from tabulate import tabulate

from probegeom.data.domain import Domain, Row, ungrouped_keys
from probegeom.data.groups import grouped

N_EACH, N_WORDS, VOCABULARY, WIDTH = 5, 100, 50_000, 960


def texts(rng: np.random.Generator, count: int) -> list[str]:
    """Words are as frequent as Zipf's law says."""
    weights = np.cumsum(1 / np.arange(1, VOCABULARY + 1))
    drawn = (np.searchsorted(weights, weights[-1] * rng.random(N_WORDS)) for _ in range(count))
    return [" ".join(f"w{word}" for word in own) for own in drawn]


def measured(kind: str, n_rows: int) -> dict[str, object]:
    rng, n_sets, states = np.random.default_rng(0), n_rows // N_EACH, None
    if kind == "activations":
        states = np.empty((n_rows, WIDTH), dtype=np.float32)
        for own in np.split(states, n_sets):
            own[:] = rng.normal(size=WIDTH) + 0.2 * rng.normal(size=own.shape)
        rows = [Row(key, 0, key) for key in ungrouped_keys("a", n_rows)]
    elif kind == "chats":
        prompts = (prompt for prompt in texts(rng, n_sets) for _ in range(N_EACH))
        rows = [
            Row(reply, 0, reply, (("user", prompt), ("assistant", reply)))
            for prompt, reply in zip(prompts, texts(rng, n_rows), strict=True)
        ]
    else:
        copies = [f"{text} {copy}" for text in texts(rng, n_sets) for copy in range(N_EACH)]
        rows = [Row(text, 0, text) for text in copies]
    domain = Domain(kind, kind, tuple(rows), "")
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    (found,) = grouped([domain], True, None if states is None else lambda _: states)
    return {
        "Rows": f"{n_rows:,} {kind}",
        "Groups planted": n_sets,
        "Found": len(set(found.groups)),
        "Seconds": time.perf_counter() - started,
        "MB beyond the rows": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024,
    }


def main() -> None:
    n_rows, table = int(sys.argv[1]) if sys.argv[1:] else 100_000, []
    for kind in ("texts", "chats", "activations"):
        with ProcessPoolExecutor(1) as pool:
            table.append(pool.submit(measured, kind, n_rows).result())
    print(tabulate(table, "keys", "github", ".0f"))


if __name__ == "__main__":
    main()
