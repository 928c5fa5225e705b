"""All that knows Snakemake: tasks as its jobs, what the rules call, and starting it."""
