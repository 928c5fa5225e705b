"""Arrays in, arrays out. Nothing here knows of files, settings or models."""
