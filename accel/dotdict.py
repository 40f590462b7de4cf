from typing import Any


class DotDict(dict[str, Any]):
    """A dict whose keys are also attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError:
            from accel.names import suggestion

            known = (key for key in self if isinstance(key, str))
            raise AttributeError(f"There is no {name!r}.{suggestion(name, known)}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]
