"""SIMD-group functions, where a vector is a SIMD group and its mask the active lanes.

With all 32 active, each is a few shuffles, in the order of a GPU's. Otherwise exchange.h does it, as it does for
scalar code and for the checker. So every path gives the same bits.
"""

from __future__ import annotations

from metalloid._msl.passes import symbols

from .values import Code, Mask, Value, constant

WIDTH = 32
_COMBINERS = ("add", "mul", "min", "max", "and", "or", "xor")
_SIGNED, _FLOAT = 0x100, 0x200
_SETTLE = "__mt_settle_vector"
DECLARATIONS = f"declare void @{_SETTLE}(i32, i32, ptr, ptr)"


class SimdFunctions:
    def __init__(self, code: Code) -> None:
        self._code = code
        self._words = code.of("i32")
        self._slots: tuple[str, str] | None = None

    def call(self, operation: int, words: list[Value], mask: Mask) -> Value:
        """Gives an i64, as the call did."""
        code, kind = self._code, operation & symbols.KIND_MASK
        if kind == symbols.JOIN:
            return constant("i64", 0)
        if kind == symbols.BALLOT:
            votes = code.pure(f"icmp ne {code.typed(words[0])}, zeroinitializer")
            return self._wide(
                Value("i32", code.bits(code.select("i1", mask.vector, votes, "zeroinitializer")))
            )
        if kind == symbols.SHUFFLE:
            return self._wide(self._shuffle(operation, words, mask))
        if kind == symbols.MATRIX:
            outcomes = self._settled(operation, words, mask)
            low, high = (
                code.emit(f"load {self._words}, ptr {code.moved('ptr', outcomes, 4 * WIDTH * half)}, align 4")
                for half in (0, 1)
            )
            pairs = code.shuffle(
                self._words, low, high, [lane + half * WIDTH for lane in range(WIDTH) for half in (0, 1)]
            )
            return Value(
                "i64",
                vector=code.emit(f"bitcast {code.of('i32', 2 * WIDTH)} {pairs} to {code.of('i64')}"),
                is_data=True,
            )
        result = code.slot(self._words)
        with code.alternatives() as done:
            if mask.bits in (None, code.all_lanes):
                with code.when(code.all(mask.vector), then=done):
                    whole = (self._reduce if kind == symbols.REDUCE else self._scan)(
                        operation, code.vector(words[0])
                    )
                    code.do(f"store {self._words} {whole}, ptr {result}")
            if mask.bits != code.all_lanes:
                part = code.emit(
                    f"load {self._words}, ptr {self._settled(operation, words[:1], mask)}, align 4"
                )
                code.do(f"store {self._words} {part}, ptr {result}")
        vector = code.emit(f"load {self._words}, ptr {result}")
        if kind == symbols.REDUCE:
            return self._wide(Value("i32", code.emit(f"extractelement {self._words} {vector}, i64 0")))
        return self._wide(Value("i32", vector=vector, is_data=True))

    def _wide(self, value: Value) -> Value:
        code = self._code
        if value.is_uniform:
            return Value("i64", code.pure(f"zext {value.scalar} to i64"))
        return Value("i64", vector=code.pure(f"zext {code.typed(value)} to {code.of('i64')}"), is_data=True)

    def _settled(self, operation: int, words: list[Value], mask: Mask) -> str:
        """The address of the outcomes."""
        code = self._code
        self._slots = self._slots or (code.slot(f"[6 x {self._words}]"), code.slot(f"[2 x {self._words}]"))
        offered, outcomes = self._slots
        for number, word in enumerate(words):
            frozen = code.pure(f"freeze {code.typed(word)}")
            code.do(
                f"store {self._words} {frozen}, ptr {code.moved('ptr', offered, 4 * WIDTH * number)}, align 4"
            )
        code.do(
            f"call void @{_SETTLE}(i32 {operation}, i32 {code.bits(mask.vector)}, ptr {offered}, ptr {outcomes})"
        )
        return outcomes

    def _shuffle(self, operation: int, words: list[Value], mask: Mask) -> Value:
        code, (value, source) = self._code, words[:2]
        values = code.select("i32", mask.vector, code.vector(value), "zeroinitializer")
        if source.is_uniform:
            return Value(
                "i32",
                code.pure(
                    f"extractelement {self._words} {values}, i32 {code.pure(f'and {source.scalar}, 31')}"
                ),
            )
        if source.is_regular and source.base == "0":
            order = [lane % WIDTH for lane in code.offsets(source)]
            return Value("i32", vector=code.shuffle(self._words, values, "poison", order), is_data=True)
        if not code.machine.has_avx512:
            outcomes = self._settled(operation, words[:2], mask)
            return Value(
                "i32", vector=code.emit(f"load {self._words}, ptr {outcomes}, align 4"), is_data=True
            )
        sources, half = code.pure(f"freeze {code.typed(source)}"), "<16 x i32>"
        low, high, *places = (
            code.shuffle(self._words, vector, "poison", range(first, first + 16))
            for vector in (values, sources)
            for first in (0, 16)
        )
        first, second = (
            code.pure(
                f"call {half} @llvm.x86.avx512.vpermi2var.d.512({half} {low}, {half} {each}, {half} {high})"
            )
            for each in places
        )
        return Value("i32", vector=code.shuffle(half, first, second, range(WIDTH)), is_data=True)

    def _combined(self, operation: int, first: str, second: str, length: int) -> str:
        code, name = self._code, _COMBINERS[operation >> 4 & 0xF]
        is_float = operation & _FLOAT and name in _COMBINERS[:4]
        words, type_ = code.of("i32", length), code.of("float" if is_float else "i32", length)
        first, second = (code.pure(f"bitcast {words} {each} to {type_}") for each in (first, second))
        if name in ("min", "max"):
            callee = (
                f"{name}num.v{length}f32"
                if is_float
                else f"{'s' if operation & _SIGNED else 'u'}{name}.v{length}i32"
            )
            result = code.pure(f"call {type_} @llvm.{callee}({type_} {first}, {type_} {second})")
        else:
            result = code.pure(f"{'f' if is_float else ''}{name} {type_} {first}, {second}")
        return code.pure(f"bitcast {type_} {result} to {words}")

    def _reduce(self, operation: int, vector: str) -> str:
        """Only the first lane of what it gives counts."""
        code, length = self._code, WIDTH
        while length > 1:
            type_, length = code.of("i32", length), length // 2
            low, high = (
                code.shuffle(type_, vector, "poison", range(first, first + length)) for first in (0, length)
            )
            vector = self._combined(operation, low, high, length)
        return code.shuffle(code.of("i32", 1), vector, "poison", [0] * WIDTH)

    def _scan(self, operation: int, vector: str) -> str:
        code = self._code
        for distance in (1, 2, 4, 8, 16):
            below = code.shuffle(
                self._words, vector, "poison", [max(lane - distance, 0) for lane in range(WIDTH)]
            )
            more = self._combined(operation, below, vector, WIDTH)
            vector = code.shuffle(
                self._words, vector, more, [lane + WIDTH * (lane >= distance) for lane in range(WIDTH)]
            )
        if operation & symbols.KIND_MASK == symbols.INCLUSIVE:
            return vector
        is_product = _COMBINERS[operation >> 4 & 0xF] == "mul"
        empty = (0x3F800000 if operation & _FLOAT else 1) if is_product else 0
        return code.shuffle(self._words, vector, f"splat (i32 {empty})", [WIDTH, *range(WIDTH - 1)])
