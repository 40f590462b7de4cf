"""The Job handle, and the specs that name jobs and datasets."""
