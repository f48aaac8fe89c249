"""The embedded model: a tiny trained FLUX, the world that it draws and a reader of its pictures."""
