"""The HTML report and the layer view."""
