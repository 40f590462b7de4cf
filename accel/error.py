"""The exception tree. A message names the object, the problem and the remedy."""

from collections.abc import Mapping


class AccelError(Exception):
    """The base of every error that Accel raises on purpose."""


AcceleratorError = AccelError


class UserError(AccelError):
    """A command, a setting or a call is wrong."""


class InputError(AccelError):
    """An input file is missing, malformed or ambiguous."""


class StoreError(AccelError):
    """A workdir or urd is damaged, or in a format that this version cannot read."""


class ServerError(AccelError):
    """The daemon could not be reached, or could not do what was asked."""


class NoSuchJobError(AccelError):
    pass


class NoSuchWorkdirError(AccelError):
    pass


class BuildError(AccelError):
    """A job could not be built."""


class OptionError(BuildError, ServerError):
    """An option is missing or has a value that its declaration does not allow."""


class JobError(BuildError):
    """A job ran and failed. `status` maps each failed stage to its traceback or message."""

    def __init__(self, job: str, method: str, status: Mapping[str, str]) -> None:
        super().__init__(job, method, dict(status))
        self.job = job
        self.method = method
        self.status = dict(status)

    def format_msg(self) -> str:
        return "\n".join(f"{self.method} failed in {stage}:\n{text.rstrip()}" for stage, text in self.status.items())

    def __str__(self) -> str:
        return self.format_msg()


class UrdError(AccelError):
    pass


class UrdConflictError(UrdError):
    pass


class UrdPermissionError(UrdError):
    pass


class DatasetError(AccelError):
    pass


class DatasetUsageError(DatasetError):
    pass


class NoSuchDatasetError(DatasetError):
    pass
