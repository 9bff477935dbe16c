"""Proposals, one to a module. `base` describes what each must provide, and the order of a module's parts."""
