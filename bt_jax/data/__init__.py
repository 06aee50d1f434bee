"""From files to grouped, split arrays."""
