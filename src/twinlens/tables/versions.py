from twinlens.tables.parquet import package_versions

__all__ = ["package_versions"]
