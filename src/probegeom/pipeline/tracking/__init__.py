"""MLflow, which holds a copy of what finished studies found."""
