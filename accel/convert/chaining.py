from typing import Any

from accel.convert import verdicts


def choices_in(manifest: Any, names: Any) -> dict[str, str]:  # OLD: use verdicts.choices_in
    return verdicts.choices_in(manifest.columns, manifest.details, names)
