"""The mathematics. It imports torch alone and knows no model."""
