"""The stages that studies of a language model share: its domains and their activations."""
