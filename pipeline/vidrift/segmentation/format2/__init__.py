"""The decoder of the step heads of run format 2. It needs only NumPy."""
