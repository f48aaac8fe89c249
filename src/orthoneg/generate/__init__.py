"""Loading models, drawing with them and saving the pictures."""
