"""The conversion of a PyMC model to a `Model`. Importing this package's modules imports PyMC.

Each module imports only earlier ones: reference < operations < formula < batch, translation < model
"""
