"""One worker's part in a run, and how each kind of handler is carried out."""
