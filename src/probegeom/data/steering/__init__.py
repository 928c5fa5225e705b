"""The texts that steering is measured on: prompts with two continuations, and neutral text."""
