"""Files: atomic writes, tables, pictures and the records in them."""
