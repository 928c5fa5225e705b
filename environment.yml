# From the repository's root: conda env create -f environment.yml
name: probegeom
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  # Snakemake is not on conda-forge, and the pins are the ones that `make` installs.
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
