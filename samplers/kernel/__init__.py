"""The calling convention of targets, the memory layout of chains, and the compiled accept/reject loop."""
