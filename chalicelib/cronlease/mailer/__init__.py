"""Messages, templates and the Mailgun client."""
