"""Three small trained models with frozen pretrained text encoders, and the world that they draw."""
