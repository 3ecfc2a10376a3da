"""Tables of named implementations, which are imported on first use to keep start-up short."""

import pkgutil
from typing import Any

from mlnqa.errors import UsageError


class Registry(dict[str, str]):
    """Maps each name that `option` accepts to the path `module:Class` of its implementation."""

    def __init__(self, option: str, paths: dict[str, str]) -> None:
        super().__init__(paths)
        self.option = option

    def validate_choice(self, choice: object, method_name: str) -> None:
        """Raise `UsageError` unless `choice` is a listed name, or has the method `method_name`."""
        if not (choice in self if isinstance(choice, str) else hasattr(choice, method_name)):
            raise UsageError(f"{self.option} must be one of {', '.join(self)}, not {choice!r}")

    def create_instance[T](self, choice: str | T, *arguments: Any) -> T:
        """Instantiate the class named `choice`. An instance is returned as it is."""
        return pkgutil.resolve_name(self[choice])(*arguments) if isinstance(choice, str) else choice
