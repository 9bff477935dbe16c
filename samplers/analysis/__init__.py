"""Experiments on a frozen kernel: coupled pairs, the search for modes, and tests of proposals."""
