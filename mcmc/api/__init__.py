"""The public functions that combine the other packages."""
