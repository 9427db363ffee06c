"""A function of the user's, named by import path."""

import inspect
from collections.abc import Mapping
from typing import Any

from phasescout.agents.classifiers.data import Failed, NoPhase
from phasescout.campaign.errors import InputError
from phasescout.campaign.importing import import_object


class UserFunction:
    """Called as `function(argument, **options)`. A mismatch shows at once, not at the first reading."""

    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        self.path, self._options = path, options
        self._function = import_object(path)
        try:
            inspect.signature(self._function).bind(None, **options)
        except TypeError as error:
            raise InputError(
                f'[classifier]: "{path}" must be a function of one argument and the "options": {error}.'
            ) from error
        except ValueError:
            pass  # Compiled functions may have no signature.

    def __call__(self, argument: Any) -> Any:
        try:
            return self._function(argument, **self._options)
        except NoPhase:
            raise
        except Exception as error:  # The user's code may raise anything.
            raise Failed(f"{self.path} raised {type(error).__name__}: {error}") from error
