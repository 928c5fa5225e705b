"""The protocol in memory: splits, fits, predictors and the regression. No files."""
