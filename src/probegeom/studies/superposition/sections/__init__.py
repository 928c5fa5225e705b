"""What the report says and draws of each experiment. Each module offers `describe`."""
