"""Configs, the plan, the store, Snakemake, reports and tracking. No mathematics."""
