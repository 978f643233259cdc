"""Reads the methods of a class to tell the attributes that configure an instance from those that vary."""

import ast
import dis
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from types import CodeType, FunctionType

_EPISODE_METHODS = ("step", "reset", "render", "close", "seed", "_step", "_reset", "_call", "_inv_call", "_set_seed")
#: These packages store an argument under its own name or in a constant attribute, so their source is not parsed.
_LIBRARIES = ("gymnasium", "minigrid", "ale_py", "torch", "torchrl", "tensordict", "seren_torchrl")
#: Matches a call whose result is specific to the process: a timestamp, an identifier or a temporary path.
_PROCESS_CALL = re.compile(
    r"\b(time|time_ns|perf_counter|monotonic|now|utcnow|today|getpid|gethostname|uuid[1467]"
    r"|mkdtemp|mkstemp|TemporaryDirectory|NamedTemporaryFile)\(|\btime\.strftime\("
)
#: Matches a random draw, or an unseeded ``random.Random``. It does not match the creation of a seeded generator.
_RANDOM_CALL = re.compile(r"(random|rng)\.(?!default_rng)[a-z]\w*\(|\b(rand\w*|sample)\(|\bRandom\(\)")


@dataclass(frozen=True)
class AttributeRoles:
    """The attribute names of a class, by role. A name in both sets is an argument whose value changes later.

    Attributes:
        arguments: Named like a constructor parameter, or computed from one.
        variable: Assigned during an episode, or initialized with a value that differs between executions.
    """

    arguments: set[str]
    variable: set[str]


@cache
def classify_attributes(cls: type, is_env: bool) -> AttributeRoles:
    """Return the roles of the attributes of ``cls``. Unless ``is_env``, any method counts as part of an episode."""
    methods = [
        (name, function)
        for base in cls.__mro__
        for name, member in vars(base).items()
        if isinstance(member, FunctionType) and isinstance(function := inspect.unwrap(member), FunctionType)
    ]
    other_methods = [(name, function) for name, function in methods if name != "__init__"]
    episode_methods = _find_reachable(other_methods, _EPISODE_METHODS if is_env else dict(other_methods))
    state_names = {
        instruction.argval
        for method in episode_methods
        for instruction in dis.get_instructions(method)
        if instruction.opname == "STORE_ATTR"
    }
    roles = AttributeRoles(set(), set(state_names))
    for method in _find_reachable(methods, ["__init__"]):
        code = method.__code__
        if method.__name__ == "__init__":
            roles.arguments.update(code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount])
        if method not in episode_methods and str(method.__module__).partition(".")[0] not in _LIBRARIES:
            _classify_assignments(code, state_names, roles)
    return roles


def _find_reachable(methods: list[tuple[str, FunctionType]], root_names: Iterable[str]) -> list[FunctionType]:
    """Return the ``methods`` that have one of ``root_names``, and those that they call directly or indirectly."""
    names, previous_count = set(root_names), 0
    while previous_count < len(names):
        previous_count = len(names)
        names.update(*(method.__code__.co_names for name, method in methods if name in names))
    return [method for name, method in methods if name in names]


def _classify_assignments(code: CodeType, state_names: set[str], roles: AttributeRoles) -> None:
    """Add to ``roles`` the attributes that the constructor ``code`` assigns."""
    try:
        assignments = list(_iterate_assignments(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except OSError, SyntaxError:  # Generated code, such as a dataclass's constructor, has no source.
        return
    local_names = {*code.co_varnames[1:], *code.co_cellvars} - {"self"}
    # After ``self.size = size``, the state ``self.board = np.zeros(size)`` adds no information.
    stored_names = {
        ast.unparse(value)
        for target, value in assignments
        if target.startswith("self.") and target.removeprefix("self.") not in state_names
    }
    process_specific: set[str] = set()
    for target, value in assignments:
        nodes, text, name = list(ast.walk(value)), ast.unparse(value), target.removeprefix("self.")
        inputs = {ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}
        may_be_passed = bool(inputs & local_names) and isinstance(value, ast.BoolOp | ast.IfExp)  # path or mkdtemp()
        is_process_specific = (_PROCESS_CALL.search(text) or inputs & process_specific) and not may_be_passed
        if is_process_specific:
            process_specific.add(target)
        if name == target:  # A local variable.
            continue
        is_random = _RANDOM_CALL.search(text)
        if is_process_specific or (is_random and not inputs & local_names):
            roles.variable.add(name)
        elif not is_random and inputs & (local_names - stored_names if name in state_names else local_names):
            roles.arguments.add(name)


def _iterate_assignments(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Yield the target's text and the value of each assignment in ``node``, in source order."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            yield from zip(map(ast.unparse, targets), values, strict=False)
        case ast.Assign([ast.Tuple(targets)], value) | ast.Assign(targets, value):
            yield from ((ast.unparse(target), value) for target in targets)
        case ast.AnnAssign(target, value=ast.expr() as value):
            yield ast.unparse(target), value
        case ast.Call(ast.Attribute(attr="register_buffer"), [ast.Constant(str(name)), value, *_]):
            yield f"self.{name}", value
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _iterate_assignments(child)
