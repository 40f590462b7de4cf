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
            from accel.base.names import suggestion

            known = (key for key in self if isinstance(key, str))
            raise AttributeError(f"There is no {name!r}.{suggestion(name, known)}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]


class _KeysFirst(DotDict):
    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return DotDict, (dict(dict.items(self)),)


def keys_first(values: DotDict) -> DotDict:
    """With a key such as 'update', `values.update` is that key's value, and not a method that is always true."""
    return _KeysFirst(values) if values.keys() & vars(dict).keys() else values
