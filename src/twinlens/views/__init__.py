"""What people look at: the terminal, figures, the layer explorer and the report."""
