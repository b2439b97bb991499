"""The one error that commands show without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message says what, where and what to do."""


class SiteError(UserError):
    """An error at a site, with a few words on it that are safe to tell the server."""

    def __init__(self, public: str, message: str) -> None:
        super().__init__(message)
        self.public = public
