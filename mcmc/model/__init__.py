"""Models: parameter declarations, their transforms, and the conversion of data."""
