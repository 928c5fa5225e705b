"""One package a study. Each has a light module `plan`, and a module `report`."""
