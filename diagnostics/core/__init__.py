"""Building blocks of every diagnostic: reading draws, autocorrelation, ESS and R-hat, sanity checks, formatting."""
