"""Results: their schema, the Parquet store, totals, and SQL views."""
