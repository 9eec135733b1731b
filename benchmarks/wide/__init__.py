"""Times every job, route, command and page at a usual size and at ten times that."""
