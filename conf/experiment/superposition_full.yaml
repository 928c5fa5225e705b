# @package _global_
# Batches of 1,024 for 10,000 steps or more, as in the paper, with finer grids and more restarts.
defaults:
  - override /study: superposition

study:
  five_features: {steps: 10000, batch_size: 1024}
  linear_vs_relu: {steps: 10000, restarts: 4}
  phase_diagram: {grid: 50, steps: 10000, batch_size: 1024}
  uniform:
    densities:
      [1, 0.9, 0.8, 0.72, 0.65, 0.6, 0.55, 0.51, 0.48, 0.45, 0.42, 0.39, 0.37, 0.35, 0.33, 0.31,
       0.29, 0.27, 0.26, 0.245, 0.23, 0.215, 0.2, 0.185, 0.17, 0.155, 0.14, 0.125, 0.11, 0.095,
       0.08, 0.065, 0.05]
    steps: 10000
    batch_size: 1024
    restarts: 3
  dynamics: {n_features: 400, n_hidden: 30, steps: 50000, batch_size: 1024}
  adversarial:
    densities: [1, 0.8, 0.6, 0.45, 0.35, 0.27, 0.2, 0.15, 0.12, 0.09, 0.07, 0.05, 0.04, 0.02, 0.01]
    steps: 10000
    batch_size: 1024
    restarts: 3
  absolute_value: {steps: 20000, batch_size: 1024, restarts: 4}
  probes: {steps: 10000, batch_size: 1024, restarts: 4}
