"""Function constants become variables whose values clang cannot see. They are defined later, on the IR."""

from metalloid._msl.frontend import declarations
from metalloid._msl.frontend.diagnostics import Refusal
from metalloid._msl.frontend.scopes import Kind, Place, leading_words
from metalloid._msl.frontend.tokens import Tokens

GETTER_PREFIX = "__mt_argument_"
_IS_DEFINED = "is_function_constant_defined"


class FunctionConstants:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._names = {_IS_DEFINED}  # whatever has no value until the constants do
        self._getters: list[tuple[int, str]] = []
        for index in tokens.positions({_IS_DEFINED}):
            if tokens[index + 1] == "(":
                tokens.output[index] = "__mt_is_defined"
                tokens.append(index + 1, "&")

    def declare(self, attribute: int, place: Place) -> None:
        tokens = self._tokens
        words, end = leading_words(tokens, place.statement)
        if tokens[end] != ";" or len(words) < 2:
            raise Refusal(
                attribute,
                "a function constant is a scalar or a vector with no initialiser, "
                "as in 'constant int n [[function_constant(0)]];'",
            )
        for word in words:
            if tokens[word] in ("static", "constexpr", "extern", "inline"):
                tokens.erase(word, word + 1)
        tokens.prepend(words[0], "static __attribute__((used, loader_uninitialized)) ")
        self._names.add(tokens[words[-1]])

    def note_variable(self, place: Place) -> None:
        """A program-scope constant may derive from function constants."""
        tokens = self._tokens
        if place.scope.kind is not Kind.NAMESPACE or len(self._names) == 1:
            return
        words, end = leading_words(tokens, place.statement)
        is_initialised = bool(words) and tokens[end] in ("=", "{", "(", "[")
        is_function = tokens[end] == "(" and tokens[tokens.after(end)] != ";"
        if is_function or not is_initialised or not self.are_needed(end, tokens.find(end, (";",))):
            return
        self._names.add(tokens[words[-1]])
        for word in words:
            if tokens[word] == "constexpr":
                tokens.erase(word, word + 1)

    def are_needed(self, start: int, stop: int) -> bool:
        return not self._names.isdisjoint(self._tokens.texts[start:stop])

    def getter(self, expression: str, place: Place) -> str:
        """The name of a function that computes an attribute's argument."""
        name = f"{GETTER_PREFIX}{len(self._getters)}"
        start = declarations.first_token(self._tokens, place.statement)
        self._getters.append(
            (start, f"static __attribute__((used)) int {name}() {{ return int({expression}); }} ")
        )
        return name

    def define_getters(self) -> None:
        """Comes last, since other rewrites replace the tokens that open a declaration."""
        for start, definition in self._getters:
            self._tokens.prepend(start, definition)
