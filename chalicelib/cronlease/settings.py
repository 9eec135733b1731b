"""The settings, what is wrong with them, and keeping their secrets out of messages."""

import re
from collections.abc import Callable, Mapping
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from cronlease.errors import SettingsError

MAILGUN = ("MAILGUN_API_KEY", "MAILGUN_DOMAIN", "MAIL_FROM")

_ADDRESS = r"[^\s@<>,;]+@[^\s@<>,;]+"
_SIZE = r"(?i)(\d{1,9}(?:\.\d+)?) *([MGT])i?B?"
_UNITS = {"M": 2**20, "G": 2**30, "T": 2**40}
_SHORTEST_REDACTED = 6  # blanking a shorter value would mangle ordinary words


def split_list(text: str) -> list[str]:
    """Entries as people type them: separated by commas, semicolons or white space."""
    return [entry for entry in re.split(r"[\s,;]+", text) if entry]


def _matches(pattern: str) -> Callable[[str], object]:
    return lambda value: re.fullmatch(pattern, value)


def _is_url(value: str) -> bool:
    url = urlsplit(value)
    plain = not re.search(r"[\s<>\"?#@]", value)
    return plain and url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0


def _is_mailgun_url(value: str) -> bool:
    url = urlsplit(value)
    private = url.scheme == "https" or url.hostname in ("localhost", "127.0.0.1", "::1")
    return _is_url(value) and private and url.path in ("", "/")


def _networks(value: str) -> list[IPv4Network | IPv6Network]:
    return [ip_network(entry, strict=False) for entry in split_list(value)]


def _are_addresses(value: str) -> bool:
    return all(re.fullmatch(_ADDRESS, entry) for entry in split_list(value))


class _Rule(NamedTuple):
    wanted: str
    accepts: Callable[[str], object] = bool
    secret: bool = False


_LONG_SECRET = _Rule(
    "at least 16 characters, such as the output of `openssl rand -hex 24`", _matches(".{16,}"), True
)
_PASSWORD = _Rule("a password of at least 8 characters", _matches(".{8,}"), True)

_RULES = {
    "DATABASE_URL": _Rule(
        "your database's URL, such as postgresql://user:password@host:5432/name",
        _matches(r"postgres(ql)?://.*|\w+ *=.*"),
        True,
    ),
    "DATABASE_SIZE_LIMIT": _Rule("a size such as 500 MB or 20 GB", _matches(_SIZE)),
    "CRON_SECRET": _LONG_SECRET,
    "CRON_SECRET_PREVIOUS": _LONG_SECRET,
    "CRON_ALLOWED_IPS": _Rule("addresses or ranges, such as 203.0.113.7, 192.0.2.0/24", _networks),
    "MAILGUN_API_KEY": _Rule("a sending key from Mailgun", _matches(r"[!-~]+"), True),
    "MAILGUN_DOMAIN": _Rule("your sending domain, such as mg.example.com", _matches(r"[\w.-]+")),
    "MAILGUN_BASE_URL": _Rule(
        "a scheme and host alone, such as https://api.eu.mailgun.net (http only on loopback)",
        _is_mailgun_url,
    ),
    "MAILGUN_WEBHOOK_KEY": _Rule("Mailgun's HTTP webhook signing key", secret=True),
    "MAIL_FROM": _Rule(
        "one sender, such as Example <hello@mg.example.com>",
        _matches(rf"{_ADDRESS}|[^<>\r\n]*<{_ADDRESS}>"),
    ),
    "MAIL_REDIRECT_TO": _Rule("one address, such as staging@example.com", _matches(_ADDRESS)),
    "PUBLIC_URL": _Rule(
        "the URL of this service with its stage, such as https://cron.example.com/api", _is_url
    ),
    "APP_URL": _Rule("the URL of your application, such as https://app.example.com", _is_url),
    "APP_CALL_SECRET": _Rule("the x-cron-secret value that your application expects", secret=True),
    "ADMIN_PASSWORD": _PASSWORD,
    "VIEWER_PASSWORD": _PASSWORD,
    "ALERT_EMAILS": _Rule("addresses separated by commas", _are_addresses),
    "ALERT_TOPIC_ARN": _Rule(
        "an SNS topic, such as arn:aws:sns:us-east-1:123456789012:alerts",
        _matches(r"arn:[\w-]+:sns:[\w-]+:\d+:[\w.-]+"),
    ),
    "CRON_STAGE": _Rule(
        "a short name of letters, digits and hyphens, such as prod", _matches(r"[A-Za-z0-9-]{1,32}")
    ),
    "EXPORTS_BUCKET": _Rule("the name of a private S3 bucket"),
    "PAYMENTS_URL": _Rule("the processor's URL, such as https://pay.example.com/v1", _is_url),
    "PAYMENTS_API_KEY": _Rule("your key at the payment processor", secret=True),
}

NAMES = (*_RULES, "APP_NAME", "DISPLAY_TIMEZONE")


class Settings:
    """A view of the environment in which a blank value counts as not set."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.values = {name: value.strip() for name, value in environment.items() if value.strip()}
        self._secret_names = {name for name, rule in _RULES.items() if rule.secret}

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(name, default)

    def usable(self, name: str) -> bool:
        return self._problem(name) is None

    def require(self, name: str) -> str:
        if problem := self._problem(name):
            raise SettingsError(problem)
        return self.values[name]

    def secret(self, name: str) -> str:
        """Like `require`, and from now on `redact` hides the value."""
        self._secret_names.add(name)
        return self.require(name)

    def url(self, name: str) -> str:
        """A URL without its trailing slash, or nothing."""
        return self.get(name).rstrip("/")

    @property
    def stage(self) -> str:
        return self.get("CRON_STAGE", "local")

    @property
    def allowed_networks(self) -> list[IPv4Network | IPv6Network]:
        """Raises SettingsError if the list is malformed, so that a typo admits nobody."""
        return _networks(self.require("CRON_ALLOWED_IPS"))

    @property
    def database_size_limit(self) -> float | None:
        size = re.fullmatch(_SIZE, self.get("DATABASE_SIZE_LIMIT"))
        return float(size[1]) * _UNITS[size[2].upper()] if size else None

    def problems(self, *needed: str) -> list[str]:
        """What is malformed among all settings, and what is missing among the needed ones."""
        names = dict.fromkeys([*needed, *(name for name in _RULES if name in self.values)])
        return [problem for name in names if (problem := self._problem(name))]

    def redact(self, text: str) -> str:
        secrets = [self.get(name) for name in tuple(self._secret_names)]
        url = self.get("DATABASE_URL")
        for password in re.findall(r"(?:://[^:/@]*:|password *= *)([^@&\s]+)", url):
            secrets += [password, unquote(password)]
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_REDACTED:
                text = text.replace(secret, "[secret]")
        return text

    def _problem(self, name: str) -> str | None:
        rule = _RULES.get(name, _Rule("its value, in the environment or in CRON_SECRET_ID"))
        if name not in self.values:
            return f"{name} is not set. Set it to {rule.wanted}."
        try:
            if rule.accepts(self.values[name]):
                return None
        except ValueError:
            pass
        # The value is never shown: a secret pasted into the wrong name is still a secret.
        return f"{name} is not usable. Set it to {rule.wanted}."
