"""One page in the browser, on one loaded model. It starts at `server.serve`."""
