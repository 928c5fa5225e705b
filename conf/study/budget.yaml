kind: budget
labels: [0, 8, 16, 32, 64] # The numbers of labels to compare.
draws: 16 # How often the rows to label are drawn, for each target and split.
positive_share: null # Thins each target's training half to this share of label 1, as in 0.05.
wrong_labels: 0 # The chance that a label is wrong, up to 0.5.
by_class: false # Whether to take half of the labels from each class.
