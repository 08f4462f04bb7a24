from twinlens.tables.cells import as_list

__all__ = ["as_list"]
