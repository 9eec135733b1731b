"""What runs on a laptop: embedded PostgreSQL, a Mailgun stand-in, sample data, a server."""
