# @package _global_
# Every second layer, from one pass through the model.
layers: [2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32]
