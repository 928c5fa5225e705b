# Memory, time and GPUs come from each job's own estimate. See docs/guides/cluster.md.
executor: slurm
jobs: 50
cores: 8 # the most for one job
local-cores: 2
retries: 2 # each with twice the memory and time
latency-wait: 60
keep-going: true
rerun-triggers: [mtime]
rerun-incomplete: true
scheduler: greedy
# Jobs of the same `group` share a submission, so that a sweep does not flood the queue.
group-components:
  fit: 64
  analyse: 32
