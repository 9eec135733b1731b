"""boto3 clients, and their failures as messages. Importing this module is slow."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from cronlease.errors import CronleaseError, SettingsError


def client(service: str, **config: object) -> Any:
    with explained(f"connect to {service}"):
        return boto3.Session().client(service, config=Config(connect_timeout=5, **config))


def error_code(error: exceptions.ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


@contextmanager
def explained(action: str) -> Iterator[None]:
    """`action` completes the sentence "Cannot …"."""
    try:
        yield
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
        raise SettingsError(
            f"Cannot {action}: there are no AWS credentials. Set AWS_PROFILE, or"
            " AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        ) from None
    except exceptions.NoRegionError:
        raise SettingsError(
            f"Cannot {action}: no AWS region is chosen. Set AWS_DEFAULT_REGION, as in eu-west-1."
        ) from None
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        raise CronleaseError(f"Cannot {action}: {error}") from None
