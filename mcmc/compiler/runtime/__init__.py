"""Machine code, and its binding to the data of one fit."""
