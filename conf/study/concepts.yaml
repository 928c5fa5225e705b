kind: concepts
pairs: builtin # Or a folder with a two-column file for each concept; or both: `[builtin,FOLDER]`.
min_pairs: 5 # A concept with fewer pairs of single tokens is skipped.
text: null # A UTF-8 file for the covariance of hidden states; by default the model samples text.
tokens_per_feature: 16 # Tokens of that text for each dimension. More lower the noise floor.
