"""Apple's compiler, played by our own front end on the text that it is given."""

import copy
import re
from dataclasses import replace
from functools import wraps
from weakref import WeakKeyDictionary

from metalloid import CompileError
from metalloid._backends.metal.source_edits import declarations_in, stage_marks
from metalloid._msl.compiler import Compilation
from metalloid._msl.draw.interface import read_stage
from metalloid._msl.draw.kernels import Pipeline
from metalloid._msl.frontend.preprocess import preprocess
from metalloid._msl.frontend.scopes import is_attribute
from metalloid._msl.frontend.tokens import Tokens, without_comments
from metalloid._msl.portability import problems_of
from metalloid._msl.source import Options, Source

from .bridge import Error, Object, require, selector, value

_NOT_APPLES_HEADER = re.compile(
    r"^[ \t]*#[ \t]*(?:include|import)[ \t]*(?!<(?:metal_\w+>|simd/|MetalPerformancePrimitives/))(\S+)",
    re.MULTILINE,
)
_ONLY_OURS = re.compile(r"\b(?:_Float16|__builtin_inff16|__mt_device|__mt_constant|annotate)\b")
_LOGGING = re.compile(r"(?<!\w)(?:os_log(?:_default)?\b|metal_logging)")
# Of the many that our front end lacks.
_APPLES_MACROS = (
    ("__HAVE_SIMDGROUP_MATRIX__", "1"),
    ("__AIR64__", "1"),
)
_FOR_ENTRY_POINTS = {"buffer", "texture", "sampler", "threadgroup", "thread_position_in_grid", "host_name"}

_compilations = WeakKeyDictionary()  # all in this process, each with its tokens once they have been needed


@wraps(initialise := Compilation.__init__)
def _initialise_and_note(compilation, sources, options):
    initialise(compilation, sources, options)
    if len(sources) == 1:
        _compilations[compilation] = None


Compilation.__init__ = _initialise_and_note


def _compiled(source, options, tokens):
    """Text that preprocesses to the very tokens of an earlier compilation shares its code, which saves much time."""
    for earlier, texts in list(_compilations.items()):
        if earlier.options.math != options.math:
            continue
        if texts is None:
            texts = _compilations[earlier] = Tokens(earlier.preprocessed(0)).texts
        if texts == tokens.texts:
            bare = copy.copy(earlier)
            bare.constants, bare._entries, bare._generated = (), {}, {}
            return bare
    return Compilation([source], options)


def _refuse_misplaced_attributes(tokens):
    """Apple may only ignore these, but a kernel that we have made a plain function should have none left."""
    for each in declarations_in(tokens):
        body = tokens.find(each.start, ("{", ";"))
        if (
            each.name is None
            or tokens[each.name + 1] != "("
            or tokens[body] != "{"
            or stage_marks(tokens, each)
        ):
            continue
        for index in range(each.start, body):
            if is_attribute(tokens, index) and tokens[index + 2] in _FOR_ENTRY_POINTS:
                raise CompileError(
                    f"error: '{tokens[index + 2]}' is only for an entry point: '{tokens[each.name]}'"
                )


def _refuse_what_only_we_accept(compilation, entries=()):
    """A graph survives the refusal of a kernel that we wrote, by running unmerged. So that must be a breach."""
    errors = "\n".join(
        f"{file}:{line}: error: {message}" for file, line, message in problems_of(compilation, entries)
    )
    if errors:
        require(not any(name.startswith("__mt_") for name in compilation.kernels), errors)
        raise CompileError(errors)


def _math(settings):
    if "MathMode" not in settings:
        return "fast" if settings["FastMathEnabled"] else "safe"
    is_safe = settings["MathMode"] == value("MathModeSafe")
    is_precise = settings.get("MathFloatingPointFunctions") == value("MathFloatingPointFunctionsPrecise")
    return "safe" if is_safe and is_precise else "fast"


def compile_library(gpu, text, settings):
    version = settings["LanguageVersion"]
    require(version is not None, "the language version must be set, since the default may be old")
    newest = value("LanguageVersion3_2" if gpu.model.macos >= (15, 0) else "LanguageVersion3_1")
    require(version <= newest, "this macOS lacks that language version")
    gpu.sources.append(text)
    source = Source("program_source", text)
    options = Options(
        _APPLES_MACROS, math=_math(settings), language_version=100 * (version >> 16) + 10 * (version & 0xFFFF)
    )
    try:
        if gpu.refuses_source(text):
            raise CompileError("program_source:1:1: error: refused for the test")
        if header := _NOT_APPLES_HEADER.search(without_comments(text)):
            raise CompileError(f"fatal error: {header[1]} file not found")
        if word := _ONLY_OURS.search(without_comments(text)):
            raise CompileError(f"error: use of undeclared identifier '{word[0]}'")
        tokens = Tokens(preprocess(source, options))
        included = " ".join(re.findall(r'/(metal_\w+)" 1', tokens.text))
        _refuse_misplaced_attributes(tokens)
        if options.language_version < 320 and (word := _LOGGING.search(" ".join(tokens.texts) + included)):
            raise CompileError(f"error: '{word[0]}' needs Metal 3.2")
        compilation = _compiled(source, options, tokens)
        _refuse_what_only_we_accept(compilation)
        return Library(gpu, compilation, settings["EnableLogging"]), None
    except CompileError as error:
        return None, Error(str(error))


class Library(Object):
    receiver = "MTLLibrary"

    def __init__(self, gpu, compilation, has_logging):
        super().__init__(gpu)
        self.compilation, self.has_logging = compilation, has_logging

    def function(self, name, constants):
        compilation = self.compilation
        if name in compilation.stage_functions:
            stage = replace(
                compilation.stage_functions[name], compilation=compilation, own_constants=constants
            )
            return Function(self.gpu, stage=stage)
        if name not in compilation.kernels:
            return None
        entry = compilation.entry(name)
        entry = entry.specialised(constants) if constants else entry
        return Function(self.gpu, entry=entry, has_logging=self.has_logging)

    @selector
    def newFunctionWithName_(self, name):
        require(not self.compilation.declared_constants, "a function with constants must be specialised")
        return self.function(name, ())

    @selector
    def newFunctionWithName_constantValues_error_(self, name, values, _):
        constants = []
        for declared in self.compilation.declared_constants:
            if any(
                other.index == declared.index and other != declared
                for other in self.compilation.declared_constants
            ):
                return None, Error(f"two function constants have the index {declared.index}")
            if declared.index in values.by_index:
                spelled, data = values.by_index[declared.index]
                if spelled != str(declared.type):
                    return None, Error(
                        f"constant {declared.name} is a {declared.type}, but the value is a {spelled}"
                    )
                constants.append(replace(declared, data=data.ljust(declared.type.size, b"\0")))
        function = self.function(name, tuple(constants))
        return function, None if function else Error(f"function {name} was not found")


class Function(Object):
    receiver = "MTLFunction"

    def __init__(self, gpu, entry=None, stage=None, has_logging=False):
        super().__init__(gpu)
        self.entry, self.stage, self.has_logging = entry, stage, has_logging


class ComputePipeline(Object):
    receiver = "MTLComputePipelineState"

    def __init__(self, gpu, function, is_for_indirect):
        super().__init__(gpu)
        entry, self.has_logging = function.entry, function.has_logging
        self.entry, self.is_for_indirect = entry, is_for_indirect
        self.thread_limit = min(
            gpu.thread_limits.get(entry.name, 1024), entry.signature.max_group_size or 1024
        )
        _refuse_what_only_we_accept(entry.compilation, [entry])  # a template kernel is compiled only now
        if any(
            not name.startswith("llvm.") and "metal" not in name for name in entry.home.module.declarations
        ):
            entry.ir()  # raises if a function is missing

    @selector
    def maxTotalThreadsPerThreadgroup(self):
        return self.thread_limit

    @selector
    def staticThreadgroupMemoryLength(self):
        return self.entry.threadgroup_bytes


class RenderPipeline(Object):
    receiver = "MTLRenderPipelineState"

    def __init__(self, gpu, vertex, fragment, pixel_format):
        super().__init__(gpu)
        stages = [function and function.stage and function.stage.stage for function in (vertex, fragment)]
        require(stages == ["vertex", "fragment"], "a render pipeline needs a vertex and a fragment function")
        self.pipeline = Pipeline(read_stage(vertex.stage), read_stage(fragment.stage))
        self.pixel_format = pixel_format
