kind: logistic
C: 0.1 # The inverse penalty. From a list such as `[0.01,0.1,1]`, cross-validation chooses.
loss: sum # C weighs the summed loss, as in scikit-learn; or `mean`.
