"""Rewrites preprocessed MSL and compiles it after our library, repairing what clang points out."""

from metalloid._msl.reflect.annotations import Manifest
from metalloid._msl.source import Options, Source
from metalloid._msl.toolchain import clang

from . import diagnostics, library_subset
from .instances import Instances
from .repairs import Repairs
from .rewrites import own_functions, pipeline, swizzles
from .tokens import Rendering, Tokens
from .unsupported import Unsupported

_FLAGS = (
    *clang.IR_FLAGS,
    *("-include", str(clang.INCLUDE_DIR / "prelude.h")),
    *("-include", str(clang.INCLUDE_DIR / "fragment.h")),
    *("-include", str(clang.INCLUDE_DIR / "rewrites.h")),
    *("-Xclang", "-debug-info-kind=standalone"),
    "-fdebug-compilation-dir=.",  # else file names would be cut relative to the working folder
    *("-fno-caret-diagnostics", "-fno-elide-type", "-fdiagnostics-print-source-range-info"),
    *("-Xclang", "-fno-diagnostics-use-presumed-location"),  # we follow the line markers ourselves
    *("-ferror-limit=200", "-ftemplate-backtrace-limit=20", "-fbracket-depth=1024"),
    *("-Wno-unknown-attributes", "-Wno-gcc-compat", "-Wno-duplicate-decl-specifier"),
    "-Wno-elaborated-enum-base",  # for NS_ENUM as Xcode's templates define it
)
_MATH_FLAGS = {
    "safe": ("-D__MT_FAST_MATH=0", "-ffp-contract=on"),
    "fast": ("-D__MT_FAST_MATH=1", "-ffp-contract=fast"),
}
_SECONDS = 20
_SECONDS_PER_MEGABYTE = 100


class FrontEnd:
    """Rewrites a file once, and then compiles the parts of it that are asked for."""

    def __init__(self, preprocessed: str, source: Source, options: Options) -> None:
        self._source = source
        self._tokens = tokens = Tokens(preprocessed)
        try:
            pipeline.rewrite(tokens)
            self._instances = Instances(tokens)
        except diagnostics.Refusal as refusal:
            raise diagnostics.refusal_error(refusal, tokens, source) from None
        declared = f"-D__MT_SWIZZLES={swizzles.declarations(tokens)}"
        self._unsupported = Unsupported(tokens, source)
        self._unsupported.set_aside_keywords()
        self._instances.set_aside(tokens)
        self._arguments = [*_FLAGS, *_MATH_FLAGS[options.math], declared, "-"]
        self._omissions = library_subset.omissions(tokens)
        self._limits = clang.Limits(seconds=_SECONDS + _SECONDS_PER_MEGABYTE * len(preprocessed) // 1_000_000)

    @property
    def has_instances(self) -> bool:
        return bool(self._instances.names)

    def compile(self, kernel: str | None = None) -> str:
        """See `Translator.ir`."""
        tokens = self._tokens.copy()
        unsupported = self._unsupported.copy(tokens)
        if kernel is not None:
            self._instances.keep_only(tokens, kernel)
        ir = self._compile_with_repairs(tokens, unsupported)
        if kernel is None:  # each instance would need the same repairs
            self._tokens, self._unsupported = tokens, unsupported
        return str(Manifest(self._instances.names, unsupported.entry_points)) + ir

    def _compile_with_repairs(self, tokens: Tokens, unsupported: Unsupported) -> str:
        repairs, omissions, has_undone = Repairs(tokens), self._omissions, False
        while True:  # no repair is made more than twice, so this ends
            rendering = Rendering(tokens)
            arguments = [*omissions, *self._arguments]
            result = clang.run(arguments, subject=self._source.name, text=rendering.text, limits=self._limits)
            found = diagnostics.parse(result.messages)
            if not omissions and unsupported.set_aside_unknown_names(found, rendering):
                continue
            if repairs.apply(found, rendering):
                continue
            if result.succeeded:
                break
            if omissions:
                omissions = []
            elif has_undone or not (has_undone := own_functions.undo(tokens)):
                break
        if not result.succeeded:
            raise diagnostics.compile_error(result.messages, tokens, rendering, self._source)
        return result.output.replace(f'"{pipeline.NAME_PREFIX}', '"')
