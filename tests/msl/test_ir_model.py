"""The readers of IR syntax, on literal IR."""

import pytest

from metalloid._msl.ir.instruction import POISON_FLAGS, Instruction
from metalloid._msl.ir.layout import measure, member_at, result_type
from metalloid._msl.ir.lines import without_lines
from metalloid._msl.ir.module import Module
from metalloid._msl.ir.syntax import attachment, without_attachments
from metalloid._msl.ir.variable import Global


@pytest.mark.parametrize(
    ("text", "type_", "operands"),
    [
        ("%r = add nuw nsw i32 %a, -1, !dbg !7", "i32", ["i32 %a", "i32 -1"]),
        ("%r = icmp samesign ult <4 x i8> %a, %b", "<4 x i1>", ["<4 x i8> %a", "<4 x i8> %b"]),
        ("%r = zext nneg i32 %a to i64", "i64", ["i32 %a"]),
        ("%r = select nnan i1 %c, float %a, float 0.0", "float", ["i1 %c", "float %a", "float 0.0"]),
        ('%r = load atomic i32, ptr %p syncscope("x") monotonic, align 4', "i32", ["ptr %p"]),
        (
            "store volatile <2 x i32> <i32 1, i32 2>, ptr %p, align 8",
            "void",
            ["<2 x i32> <i32 1, i32 2>", "ptr %p"],
        ),
        ("%r = atomicrmw volatile fadd ptr %p, float %v monotonic, align 4", "float", ["ptr %p", "float %v"]),
        (
            "%r = cmpxchg weak ptr %p, i32 %a, i32 %b monotonic monotonic",
            "{ i32, i1 }",
            ["ptr %p", "i32 %a", "i32 %b"],
        ),
        ("%r = tail call noundef range(i32 0, 33) i32 @f(ptr nonnull align 4 %p) #3", "i32", ["ptr %p"]),
        ("call void (i32, ...) @f(i32 1, i1 true)", "void", ["i32 1", "i1 true"]),
        ("%r = phi contract float [ 0.0, %a ], [ %x, %b ]", "float", ["float 0.0", "float %x"]),
        ("%r = extractelement <2 x float> %v, i64 1", "float", ["<2 x float> %v", "i64 1"]),
        ("br i1 %c, label %a, label %b, !llvm.loop !3", "void", ["i1 %c"]),
        ("br label %a", "void", []),
    ],
)
def test_types_and_operands(text, type_, operands):
    instruction = Instruction(text)
    assert (instruction.type, list(map(str, instruction.operands))) == (type_, operands)


def test_a_getelementptr():
    step = Instruction("%r = getelementptr inbounds nuw [4 x { i8, i32 }], ptr %p, i64 0, i64 %i, i32 1")
    assert step.gep == ("[4 x { i8, i32 }]", ("ptr", "%p"), [("i64", "0"), ("i64", "%i"), ("i32", "1")])
    assert step.without_flags(POISON_FLAGS).startswith("%r = getelementptr [4 x")


def test_calls_and_branches():
    assert Instruction("call void %f(ptr @g)").called_pointer == "%f"
    assert Instruction("call void %f(ptr @g)").callee is None
    switch = Instruction("switch i32 %n, label %else [ i32 -1, label %a i32 2, label %b ]")
    assert (switch.targets, switch.cases) == (["else", "a", "b"], [("-1", "a"), ("2", "b")])
    assert Instruction("%a = add i32 %b, %bb").with_values({"%b": "7"}) == "%a = add i32 7, %bb"


def test_only_a_monotonic_load_or_store_is_relaxed():
    accesses = [
        'store atomic i32 1, ptr %p syncscope("x") monotonic, align 4',
        "%r = load atomic i32, ptr %p monotonic, align 4",
        "%r = load atomic i32, ptr %p acquire, align 4",
        "%r = load atomic volatile i32, ptr %p monotonic, align 4",
        "%r = load i32, ptr %p, align 4",
    ]
    assert [Instruction(each).is_relaxed for each in accesses] == [True, True, False, False, False]


def test_members():
    module = Module.parse("%s = type { i8, [2 x <3 x float>] }\n%p = type <{ i8, i32 }>")
    assert (measure(module, "%s"), measure(module, "%p")) == ((48, 16), (5, 1))
    assert member_at(module, "%s", 1) == ("[2 x <3 x float>]", 16)
    assert result_type(module, Instruction("%r = extractvalue %s %v, 1, 0")) == "<3 x float>"


def test_a_string_is_never_taken_for_syntax():
    line = Global(
        '@t = internal addrspace(4) global [29 x i8] c" constant , align 8, !dbg !3\\00", align 1, !dbg !9'
    )
    assert (line.is_constant, line.address_space, line.alignment, line.debug_node) == (False, 4, 1, "!9")
    assert line.text == " constant , align 8, !dbg !3\\00"
    assert attachment(without_attachments(line), "dbg") is None
    assert without_lines(Module.parse(line)).variables["t"].text == line.text


@pytest.mark.parametrize(
    ("text", "ordering"),
    [
        ('%r = atomicrmw add ptr %release, i32 1 syncscope("device") acq_rel, align 4', "acq_rel"),
        ("%r = cmpxchg ptr %p, i32 0, i32 1 monotonic acquire, align 4", "monotonic"),
        ("fence seq_cst", "seq_cst"),
        ("%r = load i32, ptr %p", None),
    ],
)
def test_orderings(text, ordering):
    assert Instruction(text).ordering == ordering
