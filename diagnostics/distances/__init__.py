"""Total variation and Wasserstein distances between samples or distributions, with their noise floors."""
