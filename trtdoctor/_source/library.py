"""What the standard libraries, numpy, torch and CUDA do to the values that matter here."""

from __future__ import annotations

import ast
import dataclasses
from collections.abc import Callable, Sequence

from . import calls, containers, contexts, expressions, members, tensorrt_api
from .arithmetic import is_max_batch, product_of, without_sign
from .facts import NegativeSize
from .scopes import Class
from .syntax import AddressOf, base_type
from .values import (
    ELEMENT_SIZE,
    ENGINE_SHAPE,
    ITEMS,
    RESOLVED,
    UNKNOWN,
    Item,
    Spread,
    Value,
    WrittenType,
    collection,
    constant,
    derived,
    lose_track,
    source,
    truth,
)
from .walk import Walk


@dataclasses.dataclass
class Call:
    """A call of something that the file does not define."""

    walk: Walk
    receiver: Value | None
    name: str
    path: str
    arguments: list[Value]
    keywords: dict[str, Value]
    line: int
    written: Sequence[ast.expr]

    def argument(self, position: int, *keywords: str) -> Value:
        if position < len(self.arguments):
            return self.arguments[position]
        return (
            next((self.keywords[name] for name in keywords if name in self.keywords), None)
            or source()
        )

    @property
    def given(self) -> list[Value]:
        return [*self.arguments, *self.keywords.values()]

    def result(self, **properties: object) -> Value:
        return derived(self.name, *filter(None, [self.receiver]), *self.given, **properties)


Handler = Callable[[Call], Value | None]
_FUNCTIONS: dict[str, Handler] = {}
_METHODS: dict[str, Handler] = {}
_C_TYPES = {
    "float": "float32", "half": "float16", "__half": "float16", "double": "float64", "int": "int32",
    "int32_t": "int32", "int64_t": "int64", "int8_t": "int8", "uint8_t": "uint8", "bool": "bool",
}  # fmt: skip
_HARMLESS = frozenset(
    {
        "print",
        "printf",
        "isinstance",
        "assert",
        "id",
        "type",
        "repr",
        "str",
        "bool",
        "format",
        "debug",
        "info",
        "?",
        "__init__",
    }
)
_STARTS_THREAD = frozenset(
    {"Thread", "submit", "async", "apply_async", "to_thread", "run_in_executor", "start"}
)


def handles(table: dict[str, Handler], names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        table.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def allocate(walk: Walk, sizes: Sequence[Value], line: int) -> None:
    for size in sizes:
        whole = product_of((item.value for item in size.items), line) if size.items else size
        held = whole.negative
        if held and held.early_in:
            contexts.read_too_early(walk, held.early_in, held.line, line)
        elif held and "refuses -1" not in walk.seen:
            walk.record(
                NegativeSize(
                    held.line, line, held.tensor, held.sign_removed_line, is_max_batch(whole)
                )
            )
        elif ENGINE_SHAPE in whole.tags and (whole.integer or 0) < -1:
            walk.record(NegativeSize(line, line, None, flipped=True))
        elif (
            not held
            and RESOLVED not in whole.tags
            and "fixed axis" in whole.tags
            and not walk.interface
        ):
            tensorrt_api.used_as_limit(walk, [whole])


def _dtype_given(call: Call) -> WrittenType | None:
    """The type that a call is told to make. One that is computed is not a written type."""
    types = [each for each in call.given if each.dtype and each.path]
    return types[0].dtype._replace(line=call.line) if types and types[0].dtype else None


@handles(
    _FUNCTIONS,
    "mem_alloc alloc malloc calloc cudaMalloc cudaMallocHost cudaHostAlloc cudaMallocManaged cudaMallocAsync",
)
@handles(
    _FUNCTIONS,
    "cuMemAlloc cuMemAllocHost cuMemHostAlloc cuMemAllocAsync aligned_alloc alloc_pinned_memory bytearray",
)
def _allocate_bytes(call: Call) -> Value:
    allocate(call.walk, [each for each in call.given if each.items is None], call.line)
    writes_first = call.walk.cpp and call.name.startswith("cu") and len(call.written) > 1
    sizes = call.arguments[writes_first:]
    pointer = derived(
        "allocate", *sizes, dtype=next((each.dtype for each in sizes if each.dtype), None)
    )
    if writes_first:
        expressions.assign(call.walk, call.written[0], pointer)
        return source()
    return collection([source(), pointer]) if call.name.startswith("cu") else pointer


@handles(
    _FUNCTIONS,
    "empty zeros ones full ndarray rand randn new_empty new_zeros pagelocked_empty pagelocked_zeros",
)
@handles(
    _FUNCTIONS,
    "managed_empty managed_zeros empty_pinned zeros_pinned device_array pinned_array DeviceArray GPUArray",
)
def _allocate_array(call: Call) -> Value:
    sizes = [
        *call.arguments[: 1 if call.name == "full" else None],
        *(v for k, v in call.keywords.items() if k in ("shape", "size")),
    ]
    allocate(call.walk, sizes, call.line)
    return call.result(dtype=_dtype_given(call))


@handles(_FUNCTIONS, "empty_like zeros_like ones_like full_like")
def _alike(call: Call) -> Value:
    first = call.argument(0)
    return Value(
        tags=first.tags,
        recipe=first.recipe,
        dtype=_dtype_given(call) if "dtype" in call.keywords else first.dtype,
    )


@handles(_FUNCTIONS, "int long size_t move forward ref cref cast c_void_p begin cbegin iter")
def _same(call: Call) -> Value:
    first = call.argument(len(call.arguments) - 1 if call.name == "cast" else 0)
    if call.name == "int" and isinstance(first.const, str):
        return (
            constant(int(first.const), first)
            if first.const.isdecimal() and len(first.const) < 9
            else call.result()
        )
    return first


@handles(
    _FUNCTIONS,
    "list tuple Size sorted reversed set copy deepcopy array asarray ascontiguousarray as_tensor tensor from_numpy",
)
def _copy(call: Call) -> Value | None:
    if not call.arguments:
        return collection([]) if call.name in ("list", "tuple", "set") else None
    first = call.argument(0)
    if first.items is None and first.kind != "engine":
        retyped = len(call.arguments) > 1 or "dtype" in call.keywords
        return call.result(dtype=_dtype_given(call) if retyped else first.dtype)
    return collection(containers.elements(first), "dims" if first.kind == "dims" else "")


@handles(
    _FUNCTIONS,
    "astype to cuda contiguous ravel reshape view flatten data_ptr get c_str data item release float half",
)
def _converted(call: Call) -> Value | None:
    receiver = call.receiver
    if receiver is None or (call.name == "get" and call.arguments):
        return None
    if call.walk.cpp or receiver.negative or receiver.items is not None:
        return receiver
    cast = {"float": "float32", "half": "float16"}.get(call.name)
    retyped = (
        call.name == "astype"
        or "dtype" in call.keywords
        or any(not each.known for each in call.arguments if call.name == "to")
    )
    return call.result(
        dtype=WrittenType(cast, call.line)
        if cast
        else _dtype_given(call) or (None if retyped else receiver.dtype)
    )


def dims(arguments: Sequence[Value]) -> Value:
    listed = arguments[-1].items if arguments else None
    return collection(listed if listed is not None else arguments, "dims")


@handles(_FUNCTIONS, "Dims Dims2 Dims3 Dims4 DimsHW")
def _dims(call: Call) -> Value:
    return dims(call.arguments)


@handles(_FUNCTIONS, "volume prod product reduce accumulate numel")
def _product(call: Call) -> Value | None:
    sequence = next(
        (each for each in (*call.arguments, call.receiver) if each and each.items), None
    )
    if sequence is None or sequence.items is None:
        return None
    factors = [item.value for item in sequence.items]
    step = next((each for each in call.arguments if each.function), None)
    start = next(
        (
            each
            for each in call.arguments[2:]
            if each.items is None and not each.function and not each.path
        ),
        constant(1),
    )
    if step is None:
        return product_of([start, *factors], call.line)
    for factor in factors:
        start = calls.invoke(call.walk, step, [start, factor], {}, call.line)
    return start


@handles(_FUNCTIONS, "abs fabs llabs labs absolute")
def _absolute(call: Call) -> Value:
    first = call.argument(0)
    if first.items is not None:
        return collection(
            item._replace(value=without_sign(item.value, call.line)) for item in first.items
        )
    return first if (first.integer or 0) > 0 else without_sign(first, call.line)


@handles(_FUNCTIONS, "sizeof element_size")
def _sizeof(call: Call) -> Value:
    known = _C_TYPES.get(base_type(str(call.argument(0).const)))
    return Value(
        tags=frozenset([ELEMENT_SIZE]), dtype=WrittenType(known, call.line, True) if known else None
    )


@handles(_FUNCTIONS, "dtype")
def _dtype(call: Call) -> Value:
    return call.argument(0)


@handles(_FUNCTIONS, "range <range>")
def _range(call: Call) -> Value:
    tensorrt_api.used_as_limit(call.walk, call.arguments)
    start, stop, *step = (
        call.arguments if len(call.arguments) > 1 else [constant(0), call.argument(0)]
    )
    if start.items is not None:
        # A loop from begin() to end(), whose iterator is as good as the element.
        return start
    return containers.counting(start, stop, step[0] if step else constant(1))


@handles(_FUNCTIONS, "len size")
def _length(call: Call) -> Value:
    counted = call.arguments[0] if call.name == "len" and call.arguments else call.receiver
    return call.result(counts="bindings" if counted and counted.kind == "engine" else counted)


@handles(_FUNCTIONS, "enumerate")
def _enumerate(call: Call) -> Value:
    first = call.argument(0)
    items = containers.elements(first)
    uncounted = not first.items and first.kind != "engine"
    items += containers.elements(first) if uncounted else []
    indices = (
        containers.positions(items) if len(call.given) == 1 else [Item(source()) for _ in items]
    )
    pairs = (
        Item(collection([index.value, item.value]), item.key, item.spread)
        for index, item in zip(indices, items, strict=True)
    )
    return collection(pairs, "range" if uncounted else "")


@handles(_FUNCTIONS, "zip")
def _zip(call: Call) -> Value:
    columns = [containers.elements(each) for each in call.arguments]
    longest = max(columns, key=len, default=[])
    rows = (
        collection(column[min(row, len(column) - 1)].value for column in columns)
        for row in range(len(longest))
    )
    return collection(item._replace(value=row) for item, row in zip(longest, rows, strict=True))


@handles(_FUNCTIONS, "any all")
def _any(call: Call) -> Value:
    decisive = call.name == "any"
    outcomes = [truth(item.value) for item in containers.elements(call.argument(0))]
    return call.result(
        const=decisive if decisive in outcomes else UNKNOWN if None in outcomes else not decisive
    )


@handles(_FUNCTIONS, "any_of all_of none_of")
def _any_of(call: Call) -> Value:
    tests = (
        calls.invoke(call.walk, call.argument(2), [item.value], {}, call.line)
        for item in containers.elements(call.argument(0))
    )
    found = (
        _any(
            dataclasses.replace(
                call, name="all" if call.name == "all_of" else "any", arguments=[collection(tests)]
            )
        )
        or source()
    )
    return found.but(const=not found.const) if found.known and call.name == "none_of" else found


@handles(_FUNCTIONS, "min max")
def _extreme(call: Call) -> Value:
    tensorrt_api.used_as_limit(call.walk, call.arguments)
    axes = [item.value for item in call.argument(0).items or ()]
    return next((axis for axis in axes if axis.negative and call.name == "min"), call.result())


@handles(_FUNCTIONS, "map")
def _map(call: Call) -> Value:
    function, walk = call.argument(0), call.walk
    items = containers.elements(call.argument(1))
    if call.receiver is not None:
        return collection(
            _in_thread(walk, function, [item.value], call.line)
            for item in (items * 2)[: max(len(items), 2)]
        )
    return collection(
        item._replace(value=calls.invoke(walk, function, [item.value], {}, call.line))
        for item in items
    )


@handles(_FUNCTIONS, "dict OrderedDict SimpleNamespace")
def _dict(call: Call) -> Value:
    items = [Item(value, constant(name)) for name, value in call.keywords.items()]
    for each in call.arguments[:1]:
        pairs = ((item, item.value.items) for item in containers.elements(each))
        items += (
            each.items or ()
            if each.kind == "dict"
            else [Item(p[1].value, p[0].value, i.spread) for i, p in pairs if p and len(p) == 2]
        )
    made = collection(items, "dict")
    made.fields.update(call.keywords if call.name == "SimpleNamespace" else {})
    return made


@handles(_FUNCTIONS, "namedtuple")
def _namedtuple(call: Call) -> Value:
    given = call.argument(1)
    names = (
        given.const.replace(",", " ").split()
        if isinstance(given.const, str)
        else [str(i.value.const) for i in given.items or ()]
    )
    return Value(defines=Class(str(call.argument(0).const), field_names=names))


@handles(_FUNCTIONS, "getattr")
def _getattr(call: Call) -> Value | None:
    if not isinstance(name := call.argument(1).const, str):
        return None
    with call.walk.guarded(len(call.arguments) > 2):
        return members.read(call.walk, call.argument(0), name, call.line)


@handles(_FUNCTIONS, "hasattr")
def _hasattr(call: Call) -> Value:
    return tensorrt_api.has_member(call.walk, call.argument(0), call.argument(1))


@handles(_FUNCTIONS, "split startswith")
def _text(call: Call) -> Value | None:
    text, part = call.receiver.const if call.receiver else None, call.argument(0).const
    if not (call.receiver and isinstance(text, str) and isinstance(part, str) and part):
        return None
    if call.name == "startswith":
        return constant(text.startswith(part), call.receiver)
    return collection(constant(piece, call.receiver) for piece in text.split(part)[:8])


@handles(_FUNCTIONS, "delete")
def _delete(call: Call) -> Value:
    contexts.destroy(call.argument(0))
    return constant(None)


@handles(_FUNCTIONS, "join result wait")
def _join(call: Call) -> None:
    if not (call.arguments or call.walk.thread_depth):
        call.walk.in_threads.clear()


def as_element(walk: Walk, container: Value, arguments: list[Value], line: int) -> Value:
    """What `arguments` become in a C++ container, whose element type may be a class."""
    element = container.fields.get("<element>", constant("")).const
    declared = walk.module.names.fields.get(base_type(element))
    if (
        base_type(element) in ("thread", "jthread")
        and arguments
        and not arguments[0].function
        and len(arguments) == 1
    ):
        return arguments[0]
    if not (declared and declared.defines) and base_type(element) not in ("thread", "jthread"):
        return arguments[0] if len(arguments) == 1 else collection(arguments)
    if len(arguments) == 1 and arguments[0].items is not None and arguments[0].kind != "dims":
        arguments = [item.value for item in arguments[0].items]
    return (
        arguments[0]
        if element.endswith("*") and arguments
        else calls.build(walk, element, arguments, False, line)
    )


def fill(walk: Walk, vector: Value, arguments: Sequence[Value], line: int) -> None:
    """`vector(count, value)`, and `resize` and `assign` alike."""
    count = arguments[0]
    allocate(walk, [count], line)
    element = vector.fields.get("<element>", constant("")).const
    is_record = bool(
        (declared := walk.module.names.fields.get(base_type(element))) and declared.defines
    )
    filler = (
        arguments[1]
        if len(arguments) > 1
        else as_element(walk, vector, [], line)
        if is_record
        else constant(None)
    )
    spread: Spread = "plain" if count.counts == "one profile" else "many"
    walk.heap.store(vector.fields, ITEMS, (Item(filler, spread=spread),))


@handles(_FUNCTIONS, "resize reserve assign")
def _resize(call: Call) -> Value | None:
    if not (call.walk.cpp and call.receiver and call.arguments) or call.receiver.path == "cv":
        return None
    if call.name == "reserve" or call.argument(0).items is not None:
        allocate(call.walk, call.arguments[:1] if call.name != "assign" else [], call.line)
    else:
        fill(call.walk, call.receiver, call.arguments, call.line)
    return constant(None)


@handles(_FUNCTIONS, "append push_back emplace_back push put add")
def _append(call: Call) -> Value | None:
    container, walk = call.receiver, call.walk
    if container is None or (container.items is None and call.name == "add"):
        return None
    value = as_element(walk, container, call.arguments, call.line) if walk.cpp else call.argument(0)
    if container.items is None:
        # It was made elsewhere, and may hold anything already.
        containers.extend(walk.heap, container, [Item(value, spread="many")])
    else:
        containers.extend(
            walk.heap,
            container,
            [containers.within([p for f in walk.frames for p in f.passes], value)],
        )
    return value


@handles(_METHODS, "extend update insert")
def _extend(call: Call) -> Value:
    added = call.arguments[-1] if call.arguments else source()
    items = (
        list(added.items)
        if added.items and call.name != "insert"
        else [Item(added, source(), "many")]
    )
    containers.extend(call.walk.heap, call.receiver or source(), items)
    return constant(None)


@handles(_METHODS, "clear")
def _clear(call: Call) -> Value:
    call.walk.heap.store((call.receiver or source()).fields, ITEMS, ())
    return constant(None)


@handles(_METHODS, "get at pop front back")
def _element(call: Call) -> Value | None:
    if call.name == "get" and call.walk.cpp:
        return None
    key = call.arguments[0] if call.arguments else constant(0 if call.name == "front" else -1)
    return containers.read(call.receiver or source(), key)


@handles(_METHODS, "items values keys")
def _views(call: Call) -> Value:
    held = call.receiver.items or () if call.receiver else ()
    pairs = [(item, item.key or source()) for item in held]
    picked = {
        "keys": lambda i, k: k,
        "values": lambda i, k: i.value,
        "items": lambda i, k: collection([k, i.value]),
    }[call.name]
    return collection(item._replace(value=picked(item, key)) for item, key in pairs)  # type: ignore[no-untyped-call]


@handles(_METHODS, "begin cbegin copy tolist")
def _itself(call: Call) -> Value | None:
    return call.receiver.but() if call.receiver and call.name == "copy" else call.receiver


def _in_thread(walk: Walk, function: Value, arguments: list[Value], line: int) -> Value:
    """The contexts that a thread makes stay alive until a thread is joined."""
    walk.thread_depth += 1
    if walk.cpp and function.function and function.function.member_of and arguments:
        function, arguments = Value(function=function.function, owner=arguments[0]), arguments[1:]
    result = calls.invoke(walk, function, arguments, {}, line)
    walk.thread_depth -= 1
    return result


def _start_thread(call: Call) -> Value | None:
    receiver = call.receiver
    if (
        call.name == "start"
        and receiver
        and receiver.instance_of
        and (method := receiver.instance_of.method("run"))
    ):
        return _in_thread(call.walk, Value(function=method, owner=receiver), [], call.line)
    position = next((i for i, each in enumerate(call.given) if each.function), None)
    if position is None:
        return None
    packed = call.keywords.get("args")
    arguments = (
        [item.value for item in packed.items or ()] if packed else call.arguments[position + 1 :]
    )
    _in_thread(call.walk, call.given[position], arguments, call.line)
    return source()


def _unseen(call: Call) -> Value:
    """Code in another file may do anything to what it is given."""
    walk, receiver, given = call.walk, call.receiver, call.given
    if call.name in _HARMLESS or call.name.isupper():
        return call.result()
    this = walk.frame.this if walk.cpp and receiver is None else receiver
    lineage = list(this.instance_of.lineage()) if this and this.instance_of else []
    own_call = receiver is not None or not (call.name.startswith("cu") or call.path != call.name)
    if (
        this
        and own_call
        and any(call.name in each.prototypes or not each.complete for each in lineage)
    ):
        given.append(this)
    lose_track(given)
    for value, node in zip(call.arguments, call.written, strict=False):
        if value.function:
            calls.follow(walk, value.function, value.owner, [], {}, defaults=False)
        elif (
            value.items is not None
            and call.name not in ("fill", "fill_n", "memset")
            and (walk.cpp or value.kind != "dims")
        ):
            if not call.name.startswith("cu"):
                containers.write(walk.heap, value, source(), source())
        elif isinstance(node, AddressOf) and not value.is_object:
            expressions.assign(walk, node, source())
    # What another library's class makes is no TensorRT object, whatever its methods are called.
    return call.result(
        kind="foreign" if call.name[:1].isupper() and not walk.cpp and "." in call.path else ""
    )


def call(made: Call) -> Value:
    on_container = made.receiver is not None and made.receiver.items is not None
    handlers = [_METHODS.get(made.name) if on_container else None, _FUNCTIONS.get(made.name)]
    for handler in filter(
        None, [*handlers, _start_thread if made.name in _STARTS_THREAD else None]
    ):
        if (result := handler(made)) is not None:
            return result
    return _unseen(made)
