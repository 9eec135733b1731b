"""The HTTP routes and the admin pages."""
