"""Where things are: the shipped workflow, and the results under the working folder."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]

# A wheel carries the Snakefile and configs inside the package; a clone has them at its root.
WORKFLOW_ROOT = _PACKAGE / "bundle" if (_PACKAGE / "bundle").is_dir() else _PACKAGE.parents[1]

CONFIG_DIR_VARIABLE = "PROBEGEOM_CONFIG_DIR"

# The root of the store, unless the workflow is a module with a prefix, and names within it.
RESULTS = Path("results")
STUDIES, LATEST, PINS = "studies", "latest", "pins"
SCRATCH = Path(".snakemake/probegeom")
MEMOS = SCRATCH / "memos"
