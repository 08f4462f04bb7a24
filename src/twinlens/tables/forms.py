from twinlens.tables.cells import is_chat

__all__ = ["is_chat"]
