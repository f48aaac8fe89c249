"""Builds a benchmark for any model, as the paper built DCS-Bench (its Appendix 0.B)."""
