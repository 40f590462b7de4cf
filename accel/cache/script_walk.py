"""Following a build script from `main` to each `urd.begin` and on to its `urd.finish`, without running it.

The walk goes through the project's functions, classes and modules, with terms in place of values. So a call holds only
what flows into it: not names, layout, prints or the tests that skip an entry.
"""

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from accel.identity.code import parse

_BUILDS = ("build", "build_chained", "build_many", "try_many")
_FETCHES = ("get", "latest", "first")
_NO_PART_OF_A_JOB = ("caption", "workdir", "concurrency", "force_build")
_MUTATORS = ("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "discard", "sort", "reverse")
_MOST_STATEMENTS = 20_000

_Scope = dict[str, "Term"]


@dataclass(eq=False)
class Term:
    """How a value comes about. A module, class or instance has `members`, and a function has `code`."""

    kind: str
    parts: Sequence["Term"] = ()
    constant: Any = None
    members: _Scope | None = None
    code: "_Function | None" = None

    def within(self, stop: Callable[["Term"], bool] = lambda term: False) -> Iterator["Term"]:
        seen, pending = {self}, [self]
        for term in pending:
            yield term
            if not stop(term):
                pending += (fresh := [part for part in dict.fromkeys(term.parts) if part not in seen])
                seen.update(fresh)


@dataclass
class _Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    outer: "_Frame"
    defaults: _Scope
    bound: Sequence[Term] = ()


@dataclass
class _Frame:
    """`on_yield` holds the body of the `with` that entered this function."""

    file: str
    package: str
    names: _Scope
    outer: "_Frame | None" = None
    depth: int = 0
    results: list[Term] = field(default_factory=list)
    on_yield: Callable[[Term], None] | None = None
    global_names: set[str] = field(default_factory=set)
    outer_names: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Passage:
    """One way from `main` to an `urd.begin`, and the calls from there to `urd.finish`."""

    way: Sequence[tuple[str, ast.Call]]
    path: Term
    timestamp: Term | None
    depth: int
    calls: list[Term] = field(default_factory=list)


class TooLong(Exception):
    """The script calls too much of the project's code to follow."""


def _spelled_out_rows(callee: Term, arguments: Sequence[Term]) -> list[tuple[Term, ...]]:
    """What `zip` or `enumerate` gives for lists that the script spells out, so that each row can count by itself."""
    match callee.kind, arguments:
        case ".enumerate", [Term("sequence", items)]:
            return [(Term("constant", constant=number), item) for number, item in enumerate(items)]
        case ".enumerate", [Term("sequence", items), Term("constant", _, int(start))]:
            return [(Term("constant", constant=number), item) for number, item in enumerate(items, start)]
        case ".zip", _:
            columns = [argument for argument in arguments if argument.kind != "constant"]
            if all(column.kind == "sequence" for column in columns):
                return list(zip(*(column.parts for column in columns), strict=False))
    return []


def _is_marked(member: Term, decorator: str) -> bool:
    decorators = getattr(member.code and member.code.node, "decorator_list", ())
    return any(isinstance(node, ast.Name) and node.id == decorator for node in decorators)


def _bound(kind: Term, instance: Term) -> _Scope:
    """A class's members, as this instance has them."""
    members = dict(kind.members or {})
    for name, member in members.items():
        if (code := member.code) and not _is_marked(member, "staticmethod"):
            members[name] = Term("function", code=_Function(code.node, code.outer, code.defaults, [instance]))
    return members


class Walk:
    """`source` gives the path and the text of one of the project's modules."""

    def __init__(self, source: Callable[[str], tuple[str, bytes] | None]) -> None:
        self._source = source
        self._steps = count()
        self._urd = Term("urd")
        self._modules: dict[str, Term] = {}
        self._frame = _Frame("", "", {})
        self._way: list[tuple[str, ast.Call]] = []
        self._active: list[ast.AST] = []
        self._conditions: list[Term] = []
        self._mutated: dict[Term, Term] = {}
        self._containers: dict[Term, Term] = {}
        self._variables: dict[object, Term] = {}
        self._builders: set[Term] = set()
        self._open: Passage | None = None
        self._passages: dict[object, Passage] = {}

    def passages_of(self, script: str) -> list[Passage]:
        main = (self._module(script).members or {}).get("main")
        if main and main.code:
            self._enter(main.code, [], {"urd": self._urd})
        return list(self._passages.values())

    def _module(self, name: str) -> Term:
        if name not in self._modules:
            parent, _, last = name.rpartition(".")
            module = Term(f".{last}", [self._module(parent)] if parent else [])
            self._modules[name] = module
            if source := self._source(name):
                module.members = {}
                package = name if source[0].endswith("/__init__.py") else parent
                with suppress(SyntaxError, ValueError), self._inside(_Frame(source[0], package, module.members)):
                    self._run(parse(source[1]).body)
            if parent and (siblings := self._modules[parent].members) is not None:
                siblings.setdefault(last, module)
        return self._modules[name]

    @contextmanager
    def _inside(self, frame: _Frame) -> Iterator[None]:
        outer, self._frame = self._frame, frame
        yield
        self._frame = outer

    @contextmanager
    def _provided(self, *conditions: Term) -> Iterator[None]:
        depth = len(self._conditions)
        self._conditions += conditions
        yield
        del self._conditions[depth:]
        if self._open:
            self._open.depth = min(self._open.depth, depth)

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._execute(statement)

    def _execute(self, node: ast.stmt) -> None:
        frame = self._frame
        if next(self._steps) > _MOST_STATEMENTS:
            raise TooLong
        match node:
            case ast.Assign(targets=targets, value=value):
                term = self._value(value)
                for target in targets:
                    self._assign(target, term)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target=target, op=operator, value=value):
                self._assign(target, Term("BinOp", [self._value(part) for part in (target, operator, value)]))
            case ast.Delete(targets=targets):
                for target in targets:
                    self._assign(target, Term("deleted"))
            case ast.Global(names=names):
                frame.global_names.update(names)
            case ast.Nonlocal(names=names):
                frame.outer_names.update(names)
            case ast.Return(value=value):
                self._give(self._value(value))
            case ast.Expr(value=value):
                self._value(value)
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                frame.names[name] = self._function(node)
            case ast.ClassDef(name=name, bases=bases, body=body):
                frame.names[name] = self._class(bases, body)
            case ast.Import(names=aliases):
                for alias in aliases:
                    module, top = self._module(alias.name), alias.name.partition(".")[0]
                    frame.names[alias.asname or top] = module if alias.asname else self._module(top)
            case ast.ImportFrom(module=source, level=level, names=aliases):
                above = [frame.package.rsplit(".", level - 1)[0]] if level else []
                members = self._module(base := ".".join(filter(None, [*above, source]))).members or {}
                for alias in aliases:
                    if alias.name == "*":
                        frame.names.update(members)
                    else:
                        found = members.get(alias.name) or self._module(f"{base}.{alias.name}")
                        frame.names[alias.asname or alias.name] = found
            case ast.If(test=test, body=body, orelse=otherwise):
                self._branch(self._value(test), [body, otherwise])
            case ast.Match(subject=subject, cases=cases):
                tests = [self._value(part) for case in cases for part in (case.pattern, case.guard)]
                self._branch(Term("match", [self._value(subject), *tests]), [*(case.body for case in cases), []])
            case ast.For(target=target, iter=source, body=body, orelse=otherwise):
                self._loop(Term("item", [self._value(source)]), target, body)
                self._run(otherwise)
            case ast.While(test=test, body=body, orelse=otherwise):
                self._loop(Term("item", [self._value(test)]), None, body)
                self._run(otherwise)
            case ast.Try() | ast.TryStar():
                self._run(node.body)
                self._branch(Term("failure"), [node.orelse, *(handler.body for handler in node.handlers)])
                self._run(node.finalbody)
            case ast.With(items=items, body=body):
                self._with(items, body)

    def _branch(self, test: Term, bodies: Sequence[Sequence[ast.stmt]]) -> None:
        names, opened = self._frame.names, self._open
        before, outcomes, left_open, skips = dict(names), [], [], False
        for index, body in enumerate(bodies):
            self._open = opened
            with self._provided(Term(f"branch {index}", [test])):
                self._run(body)
            if body and isinstance(body[-1], ast.Return | ast.Continue | ast.Break | ast.Raise):
                skips |= self._open is opened and not isinstance(body[-1], ast.Raise)
            else:
                left_open.append(self._open)
            if not (body and isinstance(body[-1], ast.Return | ast.Raise)):
                outcomes.append(dict(names))
            names.clear()
            names.update(before)
        self._open = next(filter(None, left_open), None)
        self._merge(test, outcomes)
        if skips:
            self._conditions.append(Term("unless", [test]))

    def _merge(self, test: Term, outcomes: Sequence[_Scope]) -> None:
        for name in {name for outcome in outcomes for name in outcome}:
            terms = list(dict.fromkeys(outcome[name] for outcome in outcomes if name in outcome))
            self._frame.names[name] = Term("either", [test, *terms]) if terms[1:] else terms[0]

    def _loop(self, item: Term, target: ast.expr | None, body: Sequence[ast.stmt]) -> None:
        # The second round sees what the first has left for it.
        for _ in range(2):
            before = dict(self._frame.names)
            with self._provided(item):
                self._assign(target, item)
                self._run(body)
            self._merge(item, [before, dict(self._frame.names)])

    def _with(self, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
        if not items:
            self._run(body)
            return
        frame, item, entered = self._frame, items[0], list[Term]()

        def run_body(value: Term) -> None:
            entered.append(value)
            with self._inside(frame):
                self._assign(item.optional_vars, value)
                self._with(items[1:], body)

        source = item.context_expr
        value = self._call(source, run_body) if isinstance(source, ast.Call) else self._value(source)
        if not entered:
            run_body(value)

    def _assign(self, target: ast.expr | None, value: Term) -> None:
        match target:
            case ast.Name(id=name):
                frame = self._frame
                is_global, is_outer = name in frame.global_names, name in frame.outer_names
                while frame.outer and (is_global or (is_outer and name not in frame.names)):
                    frame = frame.outer
                frame.names[name] = value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                is_spelled_out = value.kind == "sequence" and len(value.parts) == len(targets)
                for index, part in enumerate(targets):
                    self._assign(part, value.parts[index] if is_spelled_out else Term(f"part {index}", [value]))
            case ast.Starred(value=rest):
                self._assign(rest, value)
            case ast.Attribute(value=owner, attr=name):
                self._set_attribute(self._value(owner), name, value)
            case ast.Subscript(value=owner, slice=key):
                self._mutate(self._value(owner), Term("sequence", [self._value(key), value]))

    def _set_attribute(self, owner: Term, name: str, value: Term) -> None:
        if owner.members is None:
            self._mutate(owner, Term(f".{name}", [value]))
        else:
            owner.members[name] = value

    def _mutate(self, term: Term, change: Term) -> None:
        if term.kind == ".environ":
            self._variables[change.parts[0].constant or tuple(self._way)] = change
        elif term is not self._urd:
            self._mutated[term] = Term("changed", [term, change, *self._own_conditions()])
            if container := self._containers.get(term):
                self._containers[self._mutated[term]] = container
                self._mutate(self._present(container), self._mutated[term])

    def _own_conditions(self) -> list[Term]:
        """Those that came about in this function, and since the entry was begun."""
        return self._conditions[max(self._frame.depth, self._open.depth if self._open else 0) :]

    def _present(self, term: Term) -> Term:
        while term in self._mutated:
            term = self._mutated[term]
        return term

    def _give(self, result: Term) -> None:
        conditions = self._own_conditions()
        self._frame.results.append(Term("provided", [result, *conditions]) if conditions else result)

    def _value(self, node: ast.AST | None) -> Term:
        match node:
            case None:
                return Term("constant")
            case ast.Constant(value=constant):
                return Term("constant", constant=constant)
            case ast.Name(id=name):
                frame: _Frame | None = self._frame
                while frame and name not in frame.names:
                    frame = frame.outer
                return self._present(frame.names[name]) if frame else Term(f".{name}")
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._value(owner), name)
            case ast.Subscript(value=owner, slice=key):
                container, index = self._value(owner), self._value(key)
                self._containers[term := Term("Subscript", [container, index])] = container
                return self._look_up(container, index) or term
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self._function(node)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return Term("sequence", [self._value(item) for item in items])
            case ast.Dict(keys=keys, values=values):
                rows = zip(keys, values, strict=True)
                return Term("Dict", [Term("sequence", [self._value(key), self._value(value)]) for key, value in rows])
            case ast.NamedExpr(target=target, value=value):
                self._assign(target, term := self._value(value))
                return term
            case ast.Yield(value=value) | ast.YieldFrom(value=value):
                (self._frame.on_yield or self._give)(term := self._value(value))
                return term
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
        plain = [value for _, value in ast.iter_fields(node) if isinstance(value, str | int)]
        children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr_context)]
        return Term(type(node).__name__, [*map(self._value, children), *(Term(repr(value)) for value in plain)])

    def _look_up(self, table: Term, key: Term) -> Term | None:
        """In a dict that the script spells out, so that its other settings do not count."""
        rows = [row.parts for row in table.parts] if table.kind == "Dict" and key.kind == "constant" else []
        if all(own.constant is not None for own, _ in rows):
            for value in (value for own, value in reversed(rows) if own.constant == key.constant):
                self._containers[value := self._present(value)] = table
                return value
        return None

    def _attribute(self, owner: Term, name: str) -> Term:
        if name == "__dict__" and owner.members:
            return self._all_members(owner)
        return self._present((owner.members or {}).get(name) or Term(f".{name}", [owner]))

    def _all_members(self, owner: Term) -> Term:
        members = sorted((owner.members or {}).items())
        return Term("members", [owner, *(Term(f"{name}=", [self._present(member)]) for name, member in members)])

    def _comprehension(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> Term:
        outer, parts = self._frame, []
        with self._inside(_Frame(outer.file, outer.package, {}, outer, outer.depth)), self._provided():
            for loop in node.generators:
                self._assign(loop.target, item := Term("item", [self._value(loop.iter)]))
                parts += [item, *map(self._value, loop.ifs)]
            self._conditions += parts
            parts += map(self._value, [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt])
        return Term(type(node).__name__, parts)

    def _function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Term:
        given = node.args
        pairs = [
            *zip(reversed(given.posonlyargs + given.args), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        defaults = {parameter.arg: self._value(default) for parameter, default in pairs if default}
        return Term("function", code=_Function(node, self._frame, defaults))

    def _call(self, node: ast.Call, on_yield: Any = None) -> Term:
        callee = self._value(node.func)
        arguments = [self._value(argument) for argument in node.args]
        keywords = {word.arg or f"**{index}": self._value(word.value) for index, word in enumerate(node.keywords)}
        self._way.append((self._frame.file, node))
        result = self._apply(callee, arguments, keywords, on_yield)
        self._way.pop()
        return result

    def _apply(self, callee: Term, arguments: list[Term], keywords: _Scope, on_yield: Any = None) -> Term:
        if callee.code:
            return self._enter(callee.code, arguments, keywords, on_yield)
        if callee.kind == ".partial" and arguments and (code := arguments[0].code):
            return Term(
                "function",
                code=_Function(code.node, code.outer, code.defaults | keywords, [*code.bound, *arguments[1:]]),
            )
        if callee.kind != "class" and (method := (callee.members or {}).get("__call__")):
            return self._apply(method, arguments, keywords, on_yield)
        match callee.kind, arguments:
            case ".getattr", [holder, Term("constant", _, str(name))]:
                return self._attribute(holder, name)
            case ".getattr", [Term(members=dict()) as holder, *others]:
                return Term("Subscript", [self._all_members(holder), *others])
            case ".setattr", [holder, Term("constant", _, str(name)), value]:
                self._set_attribute(holder, name, value)
            case ".get", [key, *_] if callee.parts and (found := self._look_up(callee.parts[0], key)):
                return found
            case "bases", _:
                instance = next(iter(self._frame.names.values()), callee)
                return Term("super", members=_bound(callee, instance))
        if rows := _spelled_out_rows(callee, [*arguments, *keywords.values()]):
            return Term("sequence", [Term("sequence", row) for row in rows])
        verb, owner = callee.kind[1:], callee.parts[0] if callee.parts and callee.kind[0] == "." else None
        is_urd = owner is not None and (owner is self._urd or owner.kind == ".urd")
        if is_urd and verb in _BUILDS:
            keywords = {word: term for word, term in keywords.items() if word not in _NO_PART_OF_A_JOB}
        built = self._open and len(self._open.calls)
        named = [Term(f"{word}=", [self._called(keywords[word])]) for word in sorted(keywords)]
        call = Term("Call", [self._called(callee), *map(self._called, arguments), *named])
        if callee.kind == "class":
            return self._instance(call, arguments, keywords)
        if is_urd:
            self._ask_urd(verb, call, dict(zip(("path", "timestamp"), arguments, strict=False)) | keywords)
        elif owner in self._builders or self._urd in (*arguments, *keywords.values()):
            # Such as intake's Sandbox, which builds with the urd that it is given.
            self._builders.add(call)
            self._ask_urd("build", call, {})
        elif built != (self._open and len(self._open.calls)):
            # Such as `reduce`, which hands its other arguments to a function that builds.
            self._ask_urd("build", call, {})
        elif owner and verb in _MUTATORS and owner not in self._modules.values():
            self._mutate(owner, call)
        return call

    def _called(self, term: Term) -> Term:
        """A function that is handed to code which is not followed counts as called there, with unknown arguments."""
        if term.code:
            return self._enter(term.code, [], {})
        if term.members and term.kind != "class":
            return self._all_members(term)
        if term.kind.startswith(("Subscript", "item", "part", "either")):
            functions = [
                self._enter(part.code, [], {}) for part in term.within(lambda part: part.kind == "Call") if part.code
            ]
            return Term("functions", [term, *functions]) if functions else term
        return term

    def _class(self, bases: Sequence[ast.expr], body: Sequence[ast.stmt]) -> Term:
        outer = self._frame
        members = {key: term for base in bases for key, term in (self._value(base).members or {}).items()}
        outer = _Frame(outer.file, outer.package, {"super": Term("bases", members=dict(members))}, outer)
        with self._inside(_Frame(outer.file, outer.package, members, outer)):
            self._run(body)
        made = Term("class", list(members.values()), members=members)
        members |= {name: it for name, it in _bound(made, made).items() if _is_marked(it, "classmethod")}
        return made

    def _instance(self, call: Term, arguments: list[Term], keywords: _Scope) -> Term:
        members = call.members = _bound(call.parts[0], call)
        if "__init__" not in members:
            # As in a dataclass, where an argument takes the place of a field's default.
            unnamed = [*arguments, *(term for word, term in keywords.items() if word.startswith("**"))]
            members |= {name: Term("field", [it, *unnamed]) for name, it in members.items() if unnamed and not it.code}
            members |= keywords
        if start := members.get("__init__") or members.get("__post_init__"):
            self._apply(start, arguments, keywords)
        return call

    def _enter(self, function: _Function, arguments: list[Term], keywords: _Scope, on_yield: Any = None) -> Term:
        node, given, arguments = function.node, function.node.args, [*function.bound, *arguments]
        if node in self._active:
            return Term("recursion", [*arguments, *keywords.values()])
        positional = [parameter.arg for parameter in given.posonlyargs + given.args]
        parameters = positional + [parameter.arg for parameter in given.kwonlyargs]
        spread = [term for term in arguments if term.kind == "Starred"]
        spread += [term for word, term in keywords.items() if word.startswith("**")]
        names = {name: self._urd if name == "urd" else Term("item") for name in parameters} | function.defaults
        if spread:
            names = {
                name: term if term is self._urd else Term(f"{name}=", [term, *spread]) for name, term in names.items()
            }
        names |= dict(zip(positional, arguments, strict=False)) | {w: t for w, t in keywords.items() if w in names}
        if given.vararg:
            names[given.vararg.arg] = Term("sequence", arguments[len(positional) :])
        if given.kwarg:
            others = sorted(keywords.keys() - parameters)
            names[given.kwarg.arg] = Term("keywords", [Term(f"{word}=", [keywords[word]]) for word in others])
        outer = function.outer
        frame = _Frame(outer.file, outer.package, names, outer, len(self._conditions), on_yield=on_yield)
        self._active.append(node)
        with self._inside(frame), self._provided():
            if isinstance(node, ast.Lambda):
                self._give(self._value(node.body))
            else:
                self._run(node.body)
        self._active.pop()
        return frame.results[0] if len(frame.results) == 1 else Term("results", frame.results)

    def _ask_urd(self, verb: str, call: Term, given: _Scope) -> None:
        if verb == "begin" and "path" in given:
            self._open = Passage(tuple(self._way), given["path"], given.get("timestamp"), len(self._conditions))
            self._passages[self._open.way] = self._open
        elif self._open and verb in _BUILDS + _FETCHES:
            setting = [*self._variables.values(), *self._conditions[self._open.depth :]]
            self._open.calls.append(Term("provided", [call, *setting]))
        elif self._open and verb in ("finish", "abort"):
            self._open.timestamp = given.get("timestamp", self._open.timestamp)
            self._open = None
