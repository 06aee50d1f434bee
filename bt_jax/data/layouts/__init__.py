"""How folders, tables, archives and arrays give their images labels and patients."""
