"""Estimators that need only a trace: ergodic averages, multivariate effective sample size and burn-in."""
