"""Settings kept in Secrets Manager."""

import json
import os
from typing import Any

from cronlease.aws.names import on_lambda
from cronlease.errors import CronleaseError, SettingsError


def environment() -> dict[str, str]:
    """The process's environment over the contents of CRON_SECRET_ID, if that is set."""
    values = {name: value for name, value in os.environ.items() if value.strip()}
    if not (secret_id := values.get("CRON_SECRET_ID")):
        return values
    try:
        secret = _fetch(secret_id.strip())
    except CronleaseError as error:
        raise SettingsError(f"CRON_SECRET_ID: {error}") from None
    return settings_in(secret) | values


def settings_in(secret: dict[str, Any]) -> dict[str, str]:
    """The settings in an answer to GetSecretValue."""
    try:
        stored = json.loads(secret.get("SecretString", ""))
    except ValueError:
        stored = None
    if not isinstance(stored, dict):
        raise SettingsError(f"The secret {secret['Name']} must hold a JSON object of settings.")
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in stored.items()
        if value is not None
    }


def _fetch(secret_id: str) -> dict[str, Any]:
    if on_lambda():
        from cronlease.aws.signing import get_secret_value

        return get_secret_value(secret_id)
    from cronlease.aws.clients import client, explained

    with explained("read the secret"):
        return dict(client("secretsmanager").get_secret_value(SecretId=secret_id))
