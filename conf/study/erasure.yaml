kind: erasure
general: 10 # the directions to find on all domains together
specific: 5 # and then on each domain alone
pooled_rows: 1500 # the most rows for a general direction
