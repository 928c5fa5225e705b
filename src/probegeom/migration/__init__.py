"""What earlier releases stored, brought to today's form where it is read."""
