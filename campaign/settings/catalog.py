"""`[catalog]`: where the runs are copied for databroker."""

from phasescout.campaign.errors import InputError
from phasescout.campaign.settings.addresses import check_url, check_variable, is_loopback
from phasescout.campaign.settings.base import Section


class CatalogSettings(Section, frozen=True):
    """By default the catalog is embedded in the campaign's folder. `url` names a Tiled server in its place."""

    enabled: bool = True
    url: str | None = None
    api_key_env: str | None = None
    measurements: bool = True

    def __post_init__(self) -> None:
        check_variable("api_key_env", self.api_key_env)
        if self.url is None:
            if self.api_key_env is not None:
                raise InputError('"api_key_env" is for a Tiled server. Give its "url" too')
            return
        check_url("url", self.url, ("https", "http"))
        if not is_loopback(self.url) and not (self.url.startswith("https://") and self.api_key_env):
            raise InputError('a Tiled server on another machine needs an "https://" url and "api_key_env"')
