"""Adapters for models written for other libraries."""
