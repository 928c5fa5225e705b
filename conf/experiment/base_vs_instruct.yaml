# @package _global_
# One model before and after instruction tuning, on the same plain statements.
hydra:
  sweeper:
    params:
      model: smollm2-360m,smollm2-360m-instruct
