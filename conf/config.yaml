# Any key can be overridden on the command line, and commas sweep it. See docs/configuration.md.
defaults:
  - _self_
  - study: transfer
  - model: smollm2-360m-instruct
  - data: builtin
  - probe: logistic
  - covariance: all
  - experiment: null

name: null # of the study's folder; by default the experiment's, or the kind of study
seed: 0

layers: auto # four between 45% and 70% of the depth; or all; or a list such as [6,8]
pooling: last # or mean
protocol: held_out # or in_sample, which is optimistic
splits: 3

model:
  name: ??? # a Hugging Face Hub id or a folder
  revision: main
  dtype: auto # float32, bfloat16 or float16
  device: auto # cpu, mps, cuda or cuda:N
  batch_tokens: 1024
  max_tokens: 2048 # a longer row is an error

data:
  domains: null # a list of names; null takes all
  max_rows: null # for each domain, in whole groups

covariance:
  scopes: [total, within] # the first leads the report
  shrinkage: 0.1 # the amount for `shrunk`
  rank: 10 # the directions that `low_rank` keeps

tracking:
  enabled: true
  uri: null # an MLflow server; by default results/mlflow.db
  experiment: null # by default the kind of study
