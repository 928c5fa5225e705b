kind: logistic
C: 0.1 # the inverse penalty; a list such as [0.01,0.1,1] is chosen from by cross-validation
loss: sum # C weighs the summed loss, as in scikit-learn; or mean
