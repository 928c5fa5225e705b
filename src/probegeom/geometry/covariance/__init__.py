"""Covariance estimates in factored form, all from one decomposition of the sample."""
