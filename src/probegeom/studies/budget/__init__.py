"""What few labels and few rows are worth, on domains that are held out in turn."""
