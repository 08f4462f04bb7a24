"""Words, language names and formulas: comparing and parsing what models read and write."""
