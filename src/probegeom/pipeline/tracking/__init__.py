"""MLflow, which holds a copy of what finished studies found."""

import os

# MLflow reads these when it is imported, and the UI's server inherits them.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
# The default waits minutes for a server that is down; the results can be logged later.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
