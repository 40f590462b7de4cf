"""A job's arguments and its key."""

from collections.abc import Callable, Iterator, Mapping
from os import PathLike

from accel.identity.hashing import Digest, hash_record, hash_secret
from accel.identity.values import Encoded, Reference, leaves, replace_ids

GROUPS = ("options", "datasets", "jobs")

# For each of GROUPS, the encoded value of each name.
Arguments = Mapping[str, Mapping[str, Encoded]]


def references(arguments: Arguments) -> list[Reference]:
    """The jobs and datasets among the arguments. Two jobs with one key list theirs in the same order."""
    return [leaf for group in GROUPS for leaf in _leaves(arguments[group]) if isinstance(leaf, Reference)]


def possible_filenames(arguments: Arguments) -> list[str]:
    return [str(leaf) for leaf in _leaves(arguments["options"]) if isinstance(leaf, str | PathLike) and leaf]


def by_content(values: Mapping[str, Encoded], content: Callable[[Reference], Digest]) -> dict[str, Encoded]:
    return {name: replace_ids(value, content) for name, value in values.items()}


def job_key(
    code: Digest, arguments: Arguments, named_files: Mapping[str, Digest], content: Callable[[Reference], Digest]
) -> Digest:
    """Everything that is known before the job runs. What shows only at run time is checked on reuse."""
    return hash_record("job", [code, [by_content(arguments[group], content) for group in GROUPS], named_files])


def with_secrets(key: Digest, shown: Arguments, real: Arguments) -> Digest:
    """The key of a call with these secrets, since another token or password may give other data."""
    hidden = {name: value for name, value in real["options"].items() if value != shown["options"][name]}
    if not hidden:
        return key
    return hash_record("job with secrets", [key, hash_secret(hash_record("secrets", hidden).encode(), salt=b"options")])


def _leaves(values: Mapping[str, Encoded]) -> Iterator[object]:
    for name in sorted(values):
        yield from leaves(values[name])
