"""Users' files and audio in, and tables out."""
