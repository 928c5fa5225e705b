# @package _global_
# Each kind of probe under a fixed shrinkage, from the sample covariance (0) to the plain cosine (1).
defaults:
  - override /covariance: shrunk

layers: [22]
hydra:
  sweeper:
    params:
      probe: glob(*)
      covariance.shrinkage: 0,0.1,0.5,0.9,0.99,1
