kind: ridge
alpha: 100.0 # the penalty; a list is chosen from by cross-validation
