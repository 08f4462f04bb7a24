"""Opening a Hugging Face model, and reading and changing what passes through it."""
