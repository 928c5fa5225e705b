"""From text to tokens to pooled hidden states. The only importer of transformers."""
