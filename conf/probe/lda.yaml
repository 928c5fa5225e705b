kind: lda
estimator: ledoit_wolf # The estimator of the within-class covariance, which must be invertible.
