# OLD: use convert_rows
from types import SimpleNamespace
from typing import Any

from accel.convert.columns import convert_values as convert_values
from accel.convert.converter import Converted, _Conversion, _Draft
from accel.convert.rejects import Origin as Origin
from accel.convert.targets import Typing as Typing
from accel.convert.verdicts import earlier_choices as earlier_choices
from accel.datasets import origins

Draft = _Draft


class Converter:
    def __init__(
        self,
        typing: Any,
        names: Any,
        *,
        write_part: Any,
        earlier: Any = None,
        owner: str = "The source",
        source_types: Any = None,
    ) -> None:
        self._new = _Conversion(
            typing, names, write_part=write_part, earlier=earlier, owner=owner, stored_types=source_types
        )
        if source_types is not None and len(source_types) < len(names):
            self._new._stored_types = {}

    def draft(self, table: Any) -> Draft:
        return self._new.draft(SimpleNamespace(table=table))

    def finish(self, drafts: Any, *, again: Any, origin: Any) -> Converted:
        def batches(at: Any) -> Any:
            return (SimpleNamespace(table=table) for table in again(at))

        filename = origin.name if origin.is_file else None
        return self._new.finish(list(drafts), batches, origins.Origin(origin.name, origin.lines), filename)
