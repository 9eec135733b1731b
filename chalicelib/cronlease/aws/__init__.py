"""Lambda entry points, metrics, secrets, detached invocation, packaging and deploying."""
