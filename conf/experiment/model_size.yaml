# @package _global_
# Three sizes of one family. The largest takes about five times as long as the default model.
hydra:
  sweeper:
    params:
      model: smollm2-135m-instruct,smollm2-360m-instruct,smollm2-1.7b-instruct
