# @package _global_
# A first look in about a minute. With so few rows, its figures are noisy.
defaults:
  - override /model: smollm2-135m-instruct

layers: [15]
data:
  domains: [cities, neg_cities, larger_than, smaller_than, categories, ethics]
  max_rows: 120
