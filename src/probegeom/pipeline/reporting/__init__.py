"""A study's folder: one driver, the page that it fills, and the look of its figures."""
