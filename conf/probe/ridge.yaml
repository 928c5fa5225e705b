kind: ridge
alpha: 100.0 # The penalty. From a list, cross-validation chooses.
