"""A file as Arrow batches."""
