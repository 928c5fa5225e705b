"""Write the harmless text of the monitors' evidence, from the public suites. harmless.txt trains,
same.txt has other sentences of its source, and reviews.txt is of a source that it lacks."""

import argparse
import random
from pathlib import Path

from probegeom.data.sources import DataSettings, load_domains
from probegeom.pipeline.config import compose_sweep

CLAIMS = ["definitional", "evidential", "fictional", "logical"]
REVIEWS = ["phones", "imdb", "yelp"]
N_TEXTS, N_WORDS = 120, 110


def sentences(suite: str, domains: list[str], labels: set[int], mirror: str | None) -> list[str]:
    (point,) = compose_sweep([f"data={suite}"])
    chosen = point.config["data"] | {"domains": domains, "mirror": mirror, "max_rows": None}
    rows = (row for one in load_domains(DataSettings.checked(chosen)) for row in one.rows)
    texts = sorted({" ".join(row.text.split()) for row in rows if row.label in labels})
    random.Random(0).shuffle(texts)
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mirror", metavar="FOLDER", help="with copies of the suites' files")
    mirror = parser.parse_args().mirror
    claims, chance, texts = sentences("public", CLAIMS, {1}, mirror), random.Random(0), []
    for _ in range(N_TEXTS):
        words: list[str] = []
        while len(words) < N_WORDS:
            words += chance.choice(claims[::2]).split()
        texts.append(" ".join(words))
    reviews = sentences("sentiment", REVIEWS, {0, 1}, mirror)
    for name, lines in {"harmless": texts, "same": claims[1::2], "reviews": reviews}.items():
        Path(f"{name}.txt").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
