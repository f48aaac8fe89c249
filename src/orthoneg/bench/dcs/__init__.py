"""DCS-Bench: scenarios, a run's folder and stages, scores and the report."""
