"""Settings kept in Secrets Manager."""

import os

from cronlease.errors import SettingsError


def environment() -> dict[str, str]:
    """The process's environment over the contents of CRON_SECRET_ID, if that is set."""
    values = {name: value for name, value in os.environ.items() if value.strip()}
    if not (secret_id := values.get("CRON_SECRET_ID")):
        return values
    from aws_lambda_powertools.utilities import parameters
    from aws_lambda_powertools.utilities.parameters import exceptions

    try:
        stored = parameters.get_secret(secret_id, transform="json", max_age=300)
    except exceptions.GetParameterError as error:
        raise SettingsError(f"CRON_SECRET_ID cannot be read: {error}") from None
    except exceptions.TransformParameterError:
        stored = None
    if not isinstance(stored, dict):
        raise SettingsError("CRON_SECRET_ID must hold a JSON object of settings.")
    return {name: str(value) for name, value in stored.items()} | values
