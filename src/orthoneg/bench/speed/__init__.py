"""The speed of a guided step, and the check of one on a user's own weights."""
