"""Dataset in, dataset out: what the standard methods, intake and loads are made of."""
