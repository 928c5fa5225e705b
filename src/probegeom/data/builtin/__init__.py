"""The built-in true/false domains, generated from templates, fact tables and computation."""
