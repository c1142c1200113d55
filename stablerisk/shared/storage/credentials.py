"""S3's credentials, as botocore finds them: in variables, a profile, a web identity or the machine's role."""

import os
import re
import sys
from contextlib import suppress
from functools import cache
from typing import Any

from stablerisk.shared.errors import InputError

Variables = dict[str, str]
# A machine that has one of these has been given credentials of its own.
_OWN = ("AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI")
_ROLES_OF_A_MACHINE = ("iam-role", "container-role")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SAYS_WHO = re.compile("KEY|TOKEN|PROFILE|ROLE|CONTAINER|_FILE$")
_borrowed: Variables = {}


@cache
def _session(settings: frozenset[tuple[str, str]]) -> Any:
    """It keeps temporary credentials, and renews them before they expire."""
    from botocore.session import get_session

    return get_session()


def _settings() -> frozenset[tuple[str, str]]:
    return frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_"))


def resolved() -> Variables:
    """The keys, region and endpoint of this moment, as the variables that every S3 client reads."""
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    session = _session(_settings())
    try:
        if (credentials := session.get_credentials()) is None:
            raise NoCredentialsError
        keys = credentials.get_frozen_credentials()[: len(_KEYS)]
    except (BotoCoreError, ClientError, FileNotFoundError) as error:
        raise InputError(
            f"There are no credentials for S3 ({error}). Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_ROLE_ARN and AWS_WEB_IDENTITY_TOKEN_FILE."
        ) from None
    region = os.environ.get("AWS_REGION") or session.get_config_variable("region")
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or session.get_scoped_config().get("endpoint_url")
    found = dict(zip(_KEYS, keys, strict=True))
    found |= {"AWS_REGION": region, "AWS_DEFAULT_REGION": region, "AWS_ENDPOINT_URL": endpoint}
    return {name: value for name, value in found.items() if value}


def to_lend() -> Variables:
    """For Spark's executors, which have neither the driver's profile nor its token file."""
    found = {name: value for name, value in _settings() if not _SAYS_WHO.search(name)}
    # A public bucket needs none.
    with suppress(InputError):
        found |= resolved()
        if _session(_settings()).get_credentials().method in _ROLES_OF_A_MACHINE:
            return {name: value for name, value in found.items() if name not in _KEYS}
    return found


def borrow(lent: Variables) -> None:
    """In an executor's Python, which outlives a task, and so the temporary keys that came with an earlier one."""
    own = os.environ.keys() - _borrowed.keys()
    barred = own | set(_KEYS if own.intersection(_OWN) else ())
    taken = {name: value for name, value in lent.items() if name not in barred}
    if taken == _borrowed:
        return
    for name in _borrowed:
        del os.environ[name]
    _borrowed.clear()
    _borrowed.update(taken)
    os.environ.update(taken)
    if s3fs := sys.modules.get("s3fs"):
        s3fs.S3FileSystem.clear_instance_cache()
