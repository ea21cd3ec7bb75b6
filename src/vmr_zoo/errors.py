"""The exception for mistakes that a user can mend."""

__all__ = ["InputError"]


class InputError(ValueError):
    """A file or a setting is wrong. The command line prints the message alone, so it names the cause."""


def require(condition: bool, message: str) -> None:
    """Refuse a setting, unless `condition` holds."""
    if not condition:
        raise InputError(message)


def require_positive(**settings: float | None) -> None:
    """Refuse any of these settings that is 0 or less. None passes."""
    for name, value in settings.items():
        require(value is None or value > 0, f"{name} must be positive, but is {value}.")


def check_format_version(found: object, supported: int, source: object) -> None:
    """Refuse something that a later release stored."""
    if not isinstance(found, int) or found > supported:
        raise InputError(
            f"{source} has format version {found!r}, and this vmr-zoo reads up to {supported}. Upgrade vmr-zoo."
        )
