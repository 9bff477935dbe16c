"""From a NumPy function to vector machine code. `pipeline` has the entry points and the list of passes.

errors, constants, special < ir < passes < codegen < runtime < pipeline
errors, constants, special < ir < frontend < pipeline
"""
