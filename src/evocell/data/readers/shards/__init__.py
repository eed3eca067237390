"""Data sets that are stored as several files of records: Parquet, Arrow and WebDataset."""
