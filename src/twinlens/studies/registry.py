"""The one list of studies. Each name is a folder here, and a file in `workflow/rules`."""

STUDIES = ("ffn", "capitals", "logic", "translation", "speech", "tasks")
