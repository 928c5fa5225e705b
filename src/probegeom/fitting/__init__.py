"""From a finished study to a detector, with what to expect of it."""
