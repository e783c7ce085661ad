"""Turns preprocessed MSL into C++ that clang accepts, token by token, keeping every line where it is."""

import re

from metalloid._msl.frontend.declarations import STAGES
from metalloid._msl.frontend.diagnostics import Refusal
from metalloid._msl.frontend.scopes import CLASS_KEYS, Kind, Place, Structure, is_attribute
from metalloid._msl.frontend.tokens import Tokens, is_word

from . import (
    attributes,
    classes,
    lengths,
    methods,
    overloads,
    own_functions,
    pragmas,
    stages,
    swizzles,
    variables,
)
from .constants import FunctionConstants

_ADDRESS_SPACES = {
    "device": "__mt_device",
    "constant": "const __mt_constant",
    "threadgroup": "__mt_threadgroup",
    "thread": " ",
}
_CONTEXTUAL = frozenset({*_ADDRESS_SPACES, *STAGES, "coherent"})

# MSL is C++14, where these are ordinary names; our library needs C++23, where they are keywords.
_LATER_KEYWORDS = (
    "char8_t",
    "co_await",
    "co_return",
    "co_yield",
    "concept",
    "consteval",
    "constinit",
    "requires",
)
NAME_PREFIX = "__mt_name_"

_FLOAT = re.compile(
    r"""(?P<digits> 0x[\da-f'.]+p[+-]?\d+ | (?:\d[\d']*\.?|\.\d)[\d']*(?:e[+-]?\d+)? )
        (?P<suffix> h|bf|l| )""",
    re.VERBOSE | re.IGNORECASE,
)


def rewrite(tokens: Tokens) -> None:
    """Edit the tokens. Raises Refusal for what Metal, or Metalloid, does not have."""
    _rewrite_single_tokens(tokens)
    _hide_divisors_of_minus_one(tokens)
    pragmas.rewrite(tokens)
    swizzles.rewrite(tokens)
    lengths.rewrite(tokens)
    own_functions.rewrite(tokens)
    attribute_starts = [index for index in tokens.positions({"["}) if is_attribute(tokens, index)]
    in_attributes = {index for start in attribute_starts for index in range(start, tokens.after(start))}
    words = [index for index in tokens.positions(_CONTEXTUAL) if index not in in_attributes]
    structure = Structure(tokens, {*words, *attribute_starts})
    type_names = {tokens[scope.name] for scope in structure.classes if scope.name is not None}

    qualified: dict[int, Place] = {}
    qualified_methods: dict[int, Place] = {}
    for index in words:
        place = structure.places[index]
        if tokens[index] in type_names or not _rewrite_keyword(tokens, index, place):
            continue
        if tokens[index] not in (*STAGES, "thread") and methods.qualifies_method(tokens, index, place):
            qualified_methods[index] = place
        elif place.in_parentheses and tokens[index] != "thread":
            variables.decay_array_parameter(tokens, index)
        elif tokens[index] in ("threadgroup", "constant"):
            qualified[place.statement] = place
    constants = FunctionConstants(tokens)
    for index in attribute_starts:
        if attributes.declares_function_constant(tokens, index, structure.places[index]):
            constants.declare(index, structure.places[index])
    for place in qualified.values():
        constants.note_variable(place)
    for index in attribute_starts:
        attributes.rewrite(tokens, index, structure.places[index], constants)
    for place in qualified.values():
        variables.rewrite(tokens, place)
    for scope in structure.classes:
        classes.keep_in_debug_info(tokens, scope)
        classes.pack_vectors_too(tokens, scope)
    overloads.rewrite(tokens, {index: structure.places[index] for index in words})
    methods.rewrite(tokens, qualified_methods)
    for scope in structure.classes:
        classes.drop_defaulted_constructors(tokens, scope)
    stages.declare_twins(tokens, structure.places.values())
    constants.define_getters()


def _rewrite_single_tokens(tokens: Tokens) -> None:
    """The rewrites that need no context."""
    for index in tokens.positions({"double"}):
        raise Refusal(index, "'double' is not supported in Metal, which has no 64-bit floats: use 'float'")
    replacements = {word: NAME_PREFIX + word for word in _LATER_KEYWORDS} | {"register": " "}
    for text in set(tokens.texts):
        if match := _FLOAT.fullmatch(text):
            digits, suffix = match["digits"], match["suffix"].lower()
            is_integer = digits.replace("'", "").isdigit()
            if suffix == "l" and not is_integer:
                raise Refusal(tokens.texts.index(text), "Metal has no 'long double': remove the suffix")
            if suffix in ("h", "bf") or not is_integer:
                replacements[text] = _float_literal(digits + "." * is_integer, suffix)
    tokens.output = [replacements.get(text, text) for text in tokens.texts]


def _hide_divisors_of_minus_one(tokens: Tokens) -> None:
    """clang folds `INT_MIN / -1` to poison, and gives no warning that a repair could follow."""
    for index in tokens.positions({"/", "%"}):
        sign = index + 1 + (tokens[index + 1] == "(")
        if tokens[sign] == "-" and tokens[sign + 1] in ("1", "1l", "1L"):
            tokens.output[sign + 1] = f"::metal::__mt::by_value({tokens[sign + 1]})"


def _float_literal(digits: str, suffix: str) -> str:
    if suffix == "bf":
        return f" ::metal::bfloat({digits}f)"
    return f"{digits}f16" if suffix == "h" else f"{digits}f"


def _rewrite_keyword(tokens: Tokens, index: int, place: Place) -> bool:
    """Rewrite the word if it is a keyword here, and say whether it was."""
    word, before, after = tokens[index], tokens[index - 1], tokens[index + 1]
    starts_type = is_word(after) or after == "::"
    is_member = before in (".", "::") or (before == "->" and not starts_type)
    if is_member or before in CLASS_KEYS or before == "namespace" or place.scope.kind is Kind.ENUM:
        return False
    if word in STAGES:
        if place.scope.kind is not Kind.NAMESPACE or place.in_parentheses:
            return False
        if not is_word(after) and not is_attribute(tokens, index + 1):
            return False
        tokens.output[index] = attributes.annotation(word)
    elif word == "coherent":
        if after == "(" and tokens[index + 2] in ("device", "threadgroup") and tokens[index + 3] == ")":
            tokens.erase(index, index + 4)
        elif starts_type:
            tokens.erase(index, index + 1)
        return False
    elif before == "(" and tokens[index - 2] == "coherent":
        return False
    else:
        tokens.output[index] = _ADDRESS_SPACES[word]
    return True
