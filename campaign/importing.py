"""The user's own objects, named by import path."""

import pkgutil
from typing import Any

from phasescout.campaign.errors import InputError


def import_object(path: str) -> Any:
    """Return the object that `"package.module:name"` names."""
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's module, which may raise anything.
        raise InputError(
            f'cannot import "{path}": {type(error).__name__}: {error}. Write it as "package.module:name", '
            "with the module installed or beside the campaign file."
        ) from error
