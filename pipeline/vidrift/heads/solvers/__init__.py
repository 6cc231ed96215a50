"""Numerical solvers for linear readouts. They operate on arrays and know nothing of heads."""
