from twinlens.tables.reading import find_column, is_blank, missing_columns

__all__ = ["find_column", "is_blank", "missing_columns"]
