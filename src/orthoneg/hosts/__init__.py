"""All knowledge of the programs that run the models."""
