"""Lowering a graph to LLVM IR."""
