"""pandas, polars and Arrow. narwhals lets one piece of code read the columns of all three."""
