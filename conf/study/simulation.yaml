kind: simulation
rows: 4000 # to fit on in each case, and as many again to score
