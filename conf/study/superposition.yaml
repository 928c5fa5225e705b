kind: superposition
experiments: # The experiments to run.
  [five_features, linear_vs_relu, phase_diagram, uniform, dynamics, adversarial, absolute_value,
   probes]
device: auto # Or `cpu`, `mps`, `cuda` or `cuda:N`. On a cluster, `auto` asks for a GPU.

five_features: # Five features in two dimensions. Feature i has the importance decayⁱ.
  importance_decay: 0.9
  densities: [1, 0.5, 0.2, 0.1, 0.03]
  steps: 3000
  batch_size: 512
  restarts: 16

linear_vs_relu: # Linear against ReLU models. A density is the chance that a feature is active.
  n_features: 80
  n_hidden: 20
  importance_decay: 0.9
  densities: [1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001]
  steps: 3000
  batch_size: 1024
  restarts: 1

phase_diagram: # Two features in one dimension, by density and relative importance.
  grid: 20 # densities from 1 to 0.01, by as many relative importances from 0.1 to 10
  steps: 1000
  batch_size: 256
  restarts: 10

uniform: # Features of equal importance, which form polytopes.
  n_features: 400
  n_hidden: 30
  densities:
    [1, 0.8, 0.65, 0.55, 0.48, 0.42, 0.37, 0.33, 0.29, 0.26, 0.23, 0.2, 0.17, 0.14, 0.11, 0.08,
     0.05]
  steps: 3000
  batch_size: 512
  restarts: 1

dynamics: # The jumps of features during training.
  n_features: 100
  n_hidden: 10
  densities: [0.4, 0.33, 0.28]
  steps: 20000
  batch_size: 512

adversarial: # Vulnerability to attack, as superposition grows.
  n_features: 400
  n_hidden: 30
  densities: [1, 0.6, 0.35, 0.2, 0.12, 0.07, 0.04, 0.02]
  steps: 2000
  batch_size: 512
  restarts: 1

absolute_value: # Computing absolute values in superposition.
  n_features: 100
  n_hidden: 40
  importance_decay: 0.8
  densities: [1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001]
  steps: 4000
  batch_size: 512
  restarts: 1

probes: # The transfer study on hidden vectors.
  n_features: 80
  n_hidden: 20
  importance_decay: 0.95
  densities: [1, 0.3, 0.15, 0.07, 0.03, 0.01]
  steps: 3000
  batch_size: 512
  restarts: 1
