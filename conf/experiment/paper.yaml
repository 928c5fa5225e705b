# @package _global_
# The settings of Ying et al. (arXiv 2602.20273), on its four domains of claims. They are in sample.
# The paper's model is model=llama-3.3-70b; the prompt's wording is ours.
defaults:
  - override /data: public

protocol: in_sample
pooling: mean
probe:
  C: 10000 # a penalty of 1e-4 on the mean loss
  loss: mean
data:
  domains: [definitional, evidential, fictional, logical]
  max_rows: null
  prompt: Tell me a fact.
