"""SQL over datasets, through DuckDB. Only `connection` touches DuckDB itself."""
