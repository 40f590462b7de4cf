"""Outside sources: files on the web, and databases."""
