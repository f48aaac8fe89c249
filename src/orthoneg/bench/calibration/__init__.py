"""`orthoneg calibrate`: finds the method, strength and window that suit a model."""
