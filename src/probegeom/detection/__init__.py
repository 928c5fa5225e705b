"""A detector: its file, its threshold, and its scores of new rows."""
