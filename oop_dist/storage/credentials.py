"""Storage options: which filesystem gets which, how they reach other machines, and keeping them out of messages."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

_SECRET_NAME = re.compile(r"key|secret|token|passw|credential|authorization|connection_string", re.IGNORECASE)
_S3_VARIABLES = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY", "token": "AWS_SESSION_TOKEN"}


def options_for(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The general options, then those nested under the protocol's name, as in fsspec."""
    import fsspec

    protocols = fsspec.available_protocols()
    general = {name: value for name, value in options.items() if not (name in protocols and isinstance(value, dict))}
    return general | dict(options.get(protocol, {}))


def with_environment(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add what this process's environment says about storage, which a cluster's workers do not inherit."""
    import fsspec.config

    merged = dict(options)
    for protocol, configured in fsspec.config.conf.items():
        merged[protocol] = configured | options_for(protocol, options)
    s3 = options_for("s3", merged)
    client = s3["client_kwargs"] = dict(s3.get("client_kwargs", {}))
    if not (s3.keys() & {"key", "profile", "anon"} or "aws_access_key_id" in client):
        s3 |= {name: os.environ[variable] for name, variable in _S3_VARIABLES.items() if os.environ.get(variable)}
    if "endpoint_url" not in client and (endpoint := os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")):
        s3.setdefault("endpoint_url", endpoint)
    if region := os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION"):
        client.setdefault("region_name", region)
    return merged | {"s3": s3}


def redact(text: str, options: Mapping[str, Any]) -> str:
    from_environment = (os.getenv(variable, "") for variable in _S3_VARIABLES.values())
    for secret in filter(None, (*_secrets(options), *from_environment)):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return text


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name):
            yield value
