"""The theory on synthetic rows: where the line holds, and where it fails. It needs no model."""
