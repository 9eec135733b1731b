"""What the admin pages need of the engine: signing in, and forms that act once."""
