"""Checks of the kernels on the machine at hand."""
