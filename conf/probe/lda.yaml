kind: lda
estimator: ledoit_wolf # of the within-class covariance, which must be invertible
