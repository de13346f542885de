"""What can be known about a kernel without changing it. Passes and the lowering both ask."""
