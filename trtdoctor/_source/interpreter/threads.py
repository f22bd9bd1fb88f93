"""Threads. Their functions are followed at once, and the contexts that they make stay alive."""

from __future__ import annotations

from trtdoctor._source.state.call_site import FUNCTIONS, Call, handles
from trtdoctor._source.state.values import Value, source
from trtdoctor._source.state.walk import Walk

from . import calls


@handles(FUNCTIONS, "join result wait")
def _join(call: Call) -> None:
    if not (call.arguments or call.walk.thread_depth):
        call.walk.in_threads.clear()


def in_thread(walk: Walk, function: Value, arguments: list[Value], line: int) -> Value:
    """The contexts that a thread makes stay alive until a thread is joined."""
    walk.thread_depth += 1
    if walk.cpp and function.function and function.function.member_of and arguments:
        function, arguments = Value(function=function.function, owner=arguments[0]), arguments[1:]
    result = calls.invoke(walk, function, arguments, {}, line)
    walk.thread_depth -= 1
    return result


@handles(FUNCTIONS, "Thread submit async apply_async to_thread run_in_executor start")
def _start_thread(call: Call) -> Value | None:
    receiver = call.receiver
    if (
        call.name == "start"
        and receiver
        and receiver.instance_of
        and (method := receiver.instance_of.method("run"))
    ):
        return in_thread(call.walk, Value(function=method, owner=receiver), [], call.line)
    position = next((i for i, each in enumerate(call.given) if each.function), None)
    if position is None:
        return None
    packed = call.keywords.get("args")
    arguments = (
        [item.value for item in packed.items or ()] if packed else call.arguments[position + 1 :]
    )
    in_thread(call.walk, call.given[position], arguments, call.line)
    return source()
