"""A sweep of 200 points on the default study's cached activations, against the first release."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from whole_runs import RELEASE, run_study, unpack_release

SWEEP = ["layers=[22]", "covariance=shrunk", "covariance.scopes=total", "probe=glob(*)"]
SWEEP += ["covariance.shrinkage=range(0,0.99,0.02)"]


def main() -> None:
    with TemporaryDirectory() as temporary:
        old, new = Path(temporary, "old"), Path(temporary, "new")
        old.mkdir()
        source = unpack_release(Path(temporary, "release"))
        run_study(old, ["layers=[22]", "--", "--until", "extract"], source)
        shutil.copytree(old, new, symlinks=True)
        before, after = run_study(old, SWEEP, source), run_study(new, SWEEP)
        tables = [pd.read_csv(one / "results/latest/summary.csv") for one in (old, new)]
    difference = (tables[0]["r2"] - tables[1]["r2"]).abs().max()
    for name, taken in [(RELEASE, before), ("Now", after)]:
        work = ", ".join(f"{stage} {seconds:.0f}" for stage, seconds in taken.stages.most_common())
        print(f"{name}: {taken.seconds:.0f} s. Seconds of work: {work}.")
    print(f"A ratio of {before.seconds / after.seconds:.1f}; R² differs by {difference:.0e}.")


if __name__ == "__main__":
    main()
