cores: all
# Outputs are addressed by content, so only a missing one calls for a job.
rerun-triggers: [mtime]
rerun-incomplete: true
# The default scheduler solves an integer program for each round, which costs more than our jobs.
scheduler: greedy
