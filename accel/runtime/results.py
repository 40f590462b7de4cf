"""`analysis_res`: the slices' results, and merging them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

from accel.base.errors import UserError


class AnalysisResults(Iterator[Any]):
    """Each slice's or piece's result in order, loaded one at a time. It can be read once."""

    def __init__(self, results: Iterator[Any]) -> None:
        self._results = results
        self._started = False

    def __next__(self) -> Any:
        self._started = True
        return next(self._results)

    def merge_auto(self, allow_overwrite: bool | None = None) -> Any:
        """Sum numbers, join lists, unite sets, add Counters and merge dicts. Tuples merge by position.

        A key that two slices give in an innermost plain dict is an error, unless `allow_overwrite` lets the
        later slice win. With False, repeats in sets and Counters are errors too.
        """
        if self._started:
            raise UserError("merge_auto cannot be used once analysis_res has been read from.")
        merged = next(self, None)
        if not isinstance(merged, tuple):
            return _merge_all(merged, self, allow_overwrite)
        results = [merged, *self]
        if any(not isinstance(result, tuple) or len(result) != len(merged) for result in results):
            raise UserError("merge_auto: every slice must return a tuple of the same length.")
        return (_merge_all(first, rest, allow_overwrite) for first, *rest in zip(*results, strict=True))


def _merge_all(merged: Any, others: Iterable[Any], allow_overwrite: bool | None) -> Any:
    if not isinstance(merged, Number | list | set | frozenset | Mapping | None):
        raise UserError(f"merge_auto cannot merge {type(merged).__name__} results. Iterate over analysis_res.")
    for other in others:
        merged = _merge(merged, other, allow_overwrite)
    return merged


def _merge(merged: Any, other: Any, allow_overwrite: bool | None) -> Any:
    if merged is None or other is None:
        return other if merged is None else merged
    if isinstance(merged, list) and isinstance(other, list):
        merged.extend(other)
        return merged
    if isinstance(merged, Number) and isinstance(other, Number):
        return merged + other  # type: ignore[operator]
    if isinstance(merged, set | frozenset) and isinstance(other, set | frozenset):
        _refuse_repeats(merged & other if allow_overwrite is False else ())
        merged |= other
        return merged
    if isinstance(merged, dict) and isinstance(other, Mapping):
        return _merge_dicts(merged, other, allow_overwrite)
    raise UserError(f"merge_auto cannot merge {type(merged).__name__} with {type(other).__name__}.")


def _merge_dicts(merged: dict[Any, Any], other: Mapping[Any, Any], allow_overwrite: bool | None) -> Any:
    if not merged:
        return other
    if isinstance(merged, Counter):
        _refuse_repeats(merged.keys() & other.keys() if allow_overwrite is False else ())
        merged.update(other)
    elif isinstance(next(iter(merged.values())), Mapping | set | frozenset):
        for key, value in other.items():
            merged[key] = _merge(merged.get(key), value, allow_overwrite)
    else:
        _refuse_repeats(() if allow_overwrite else merged.keys() & other.keys())
        merged.update(other)
    return merged


def _refuse_repeats(keys: Iterable[Any]) -> None:
    for key in keys:
        raise UserError(
            f"merge_auto: more than one slice has {key!r}. Use a Counter to add values up, "
            "partition the dataset on that key, or pass allow_overwrite=True to keep the last."
        )
