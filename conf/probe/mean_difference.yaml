kind: mean_difference
