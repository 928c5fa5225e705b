kind: concepts
pairs: builtin # or a folder with a two-column file for each concept; or both: [builtin,FOLDER]
min_pairs: 5 # a concept with fewer pairs of single tokens is skipped
text: null # a file for the statistics of hidden states; null has the model write its own text
tokens_per_feature: 16 # how much text: this many tokens for each of the model's dimensions
