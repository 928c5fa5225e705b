kind: erasure
general: 10 # The number of directions to find on all domains, up to half of the features.
specific: 5 # The number of directions to find on each domain after that.
pooled_rows: 1500 # The most rows for a general direction.
