"""Adds the hooks that follow values, where instrument.py has added those that watch memory."""

from .build import CheckBuild
from .flow import Flow
from .non_finite import NonFiniteValues
from .overflow import WrappedIntegers
from .reductions import watch_reductions
from .unset import UnsetValues

# While they count as pure, they go with the values that nothing uses, and those of constants leave their loops.
_PURE = "nounwind willreturn memory(none)"
_REPORTS = "nounwind willreturn memory(inaccessiblemem: readwrite)"
_HOOKS = f"""
declare i32 @__mt_check_real(i32, float, float, float, float, i32, i32, i32) {_PURE}
declare i64 @__mt_check_integer(i32, i64, i64, i64, i64) {_PURE}
declare i64 @__mt_check_index(i64, i64) {_PURE}
declare i32 @__mt_check_scan(ptr, i64, i32) nounwind willreturn memory(argmem: read)
declare void @__mt_check_fill(ptr, i64, i32) nounwind willreturn memory(argmem: write)
declare void @__mt_check_tag(i32, i32, ptr, i32) {_REPORTS}
declare void @__mt_check_offer_tag(i32, i32) nounwind
declare i32 @__mt_check_take_tag() nounwind
declare void @__mt_check_wrapped(i64, i32, i32) {_REPORTS}
declare void @__mt_check_bound(i32, i64, i64, i64, i64, i32) {_REPORTS}
declare void @__mt_check_reduces(i32, i32) {_REPORTS}
declare void @__mt_check_feeds(i64, ptr) {_REPORTS}
declare void @__mt_check_uses(i64) {_REPORTS}
declare void @__mt_check_layer(ptr, i32, i32, i32, i32) {_REPORTS}
"""


def follow_values(build: CheckBuild) -> None:
    for name in build.guarded:
        flow = Flow(build, build.module.functions[name])
        for shadows in (UnsetValues, NonFiniteValues, WrappedIntegers):
            shadows(flow).add()
        watch_reductions(flow)
        for call in flow.watched("layer"):
            arguments = ", ".join([*map(str, call.operands), f"i32 {flow.place(call)}"])
            flow.before(call, f"call void @__mt_check_layer({arguments})")
        flow.finish()
    build.module.add(_HOOKS)
