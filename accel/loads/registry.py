"""A project's modules. Urd holds only where each one's file is; jobs read it, so no user's code runs here."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from accel.base.errors import BuildError, UserError
from accel.base.names import suggestion
from accel.identity.reads import Places
from accel.loads.builder import Builder, cause_of
from accel.loads.steps.builtin import BUILT_IN
from accel.loads.steps.details import described
from accel.store.store import Store
from accel.urd import loads
from accel.urd.database import Database
from accel.urd.loads import Registration


@dataclass(frozen=True, kw_only=True)
class ModuleInfo:
    """Each of `options` has a name, type, default, help, choices and required. A built-in module has no `source`.

    A broken one has a `problem`, and nothing but its names. `job` has kept the code that the details come from.
    """

    slug: str
    name: str
    source: str | None = None
    kind: str = ""
    description: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    options: Sequence[Mapping[str, Any]] = ()
    problem: str = ""
    job: str | None = None


def register(store: Store, source: str | os.PathLike[str]) -> ModuleInfo:
    """Registering a file again takes up its new name and slug."""
    path = os.path.realpath(source)
    place = Places(store.project).place(path)
    with Builder(store) as builder:
        details, job = _read(builder, place)
    slug, name = details["slug"], details["name"]
    with Database.open(store.project.urd).writing() as transaction:
        known = loads.registrations(transaction)
        own = next((other for other in known if other.source == place), None)
        others = [(other.slug, other.name, _path(store, other)) for other in known if other != own]
        for other_slug, other_name, owner in (*others, *((s, it["name"], None) for s, (it, _) in BUILT_IN.items())):
            if shared := {slug.casefold(), name.casefold()} & {other_slug.casefold(), other_name.casefold()}:
                raise UserError(
                    f"{path} cannot be registered: {owner or 'a built-in module'} goes by {min(shared)!r} already. "
                    f"Change its details{', or unregister the other' if owner else ''}."
                )
        if own:
            loads.remove_registration(transaction, own)
        module_id = str(details.get("etlmoduleid") or (own.id if own else uuid.uuid4()))
        loads.put_registration(transaction, Registration(id=module_id, slug=slug, name=name, source=place))
    return _info({**details, "etlmoduleid": module_id}, path, job)


def unregister(store: Store, name: str) -> Registration:
    """By name or by slug. The module's loads stay, and can still be reversed and replayed."""
    with Database.open(store.project.urd).writing() as transaction:
        known = loads.registrations(transaction)
        for registration in known:
            if name.casefold() in (registration.name.casefold(), registration.slug.casefold()):
                loads.remove_registration(transaction, registration)
                return registration
    if any(name in (slug, details["name"]) for slug, (details, _) in BUILT_IN.items()):
        raise UserError(f"{name} is built in, and cannot be unregistered.")
    raise UserError(f"No module named {name!r} is registered.{suggestion(name, (it.name for it in known))}")


def list_modules(store: Store) -> list[ModuleInfo]:
    """The built-in ones, and then the registered ones, broken or not."""
    with Builder(store) as builder:
        return [*map(_built_in, BUILT_IN), *(_registered(builder, it) for it in _registrations(store))]


def find_module(store: Store, slug: str) -> ModuleInfo:
    with Builder(store) as builder:
        return working_module(builder, slug)


def working_module(builder: Builder, slug: str) -> ModuleInfo:
    if slug in BUILT_IN:
        return _built_in(slug)
    known = {registration.slug: registration for registration in _registrations(builder.store)}
    if slug not in known:
        raise UserError(f"There is no module {slug!r}.{suggestion(slug, [*BUILT_IN, *known])}")
    module = _registered(builder, known[slug])
    if module.problem:
        raise UserError(module.problem)
    return module


def _registrations(store: Store) -> list[Registration]:
    with Database.open(store.project.urd).reading() as transaction:
        return loads.registrations(transaction)


def _built_in(slug: str) -> ModuleInfo:
    module_id = str(uuid.uuid5(uuid.NAMESPACE_URL, f"accel:{slug}"))
    return _info({**described(*BUILT_IN[slug]), "etlmoduleid": module_id})


def _registered(builder: Builder, registration: Registration) -> ModuleInfo:
    path = _path(builder.store, registration)
    try:
        details, job = _read(builder, registration.source)
    except UserError as error:
        return ModuleInfo(slug=registration.slug, name=registration.name, source=path, problem=str(error))
    return _info(
        {**details, "etlmoduleid": registration.id, "slug": registration.slug, "name": registration.name}, path, job
    )


def _read(builder: Builder, place: str) -> tuple[dict[str, Any], str]:
    from accel.loads.steps.plugins import code_of

    path = Places(builder.store.project).path(place)
    try:
        job = builder.build("module", source=place, code=code_of(builder.store.project, path).digest)
    except (BuildError, UserError) as error:
        raise UserError(f"The module {path} cannot be used:\n{cause_of(error)}") from None
    return dict(job.json_load()), str(job)


def _path(store: Store, registration: Registration) -> str:
    return Places(store.project).path(registration.source)


def _info(details: dict[str, Any], source: str | None = None, job: str | None = None) -> ModuleInfo:
    options = details.pop("options")
    return ModuleInfo(
        slug=details["slug"],
        name=details["name"],
        source=source,
        kind=details["etl_type"],
        description=str(details["description"]),
        details=details,
        options=options,
        job=job,
    )
