kind: budget
labels: [0, 8, 16, 32, 64] # the budgets to compare
draws: 16 # of the rows to label, for each target and split
