"""Any language model, taken apart: its layers, its prompts, and passes that read or change it."""
