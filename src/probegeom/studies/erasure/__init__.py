"""What domains share: erasing each one's concept, and finding general and specific directions."""
