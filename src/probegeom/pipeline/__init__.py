"""What every study shares: configs, keyed results, the report and tracking. No mathematics."""
