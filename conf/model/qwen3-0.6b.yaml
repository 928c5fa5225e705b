# Not run by us.
name: Qwen/Qwen3-0.6B
