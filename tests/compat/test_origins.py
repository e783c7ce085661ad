"""Each line of a body is traced to its line in this file, which has `HERE` in it."""

import linecache
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

import metalloid as mt
from metalloid._compat.origins import Place, callers, placed

SIZE = 3
OPENING = "uint first = thread_position_in_grid.x;\n"
TEXTS = {
    "plain": """
        uint i = thread_position_in_grid.x;
        out[i] = HERE_plain;
    """,
    "no first line": """\
        uint i = thread_position_in_grid.x;

        out[i] = HERE_first;""",
    "formatted": f"""
        if (thread_position_in_grid.x < {SIZE}) {{
            {OPENING * SIZE}
            out[0] = {SIZE} * HERE_formatted;
        }}
    """,
    "one formatted line": f"out[thread_position_in_grid.x] = {SIZE} * HERE_line;",
    "replaced": textwrap.dedent("""
        uint i = thread_position_in_grid.x;
        out[i] = TYPE(inp[i]) + HERE_replaced;
    """).replace("TYPE", "float"),
    "escaped": (
        "uint j = thread_position_in_grid.x;\n"
        "out[j] = 1;\nout[j] *= 2;\n"
        "out[j] += HERE_escaped;"  # of the line that holds it
    ),
    "pieces": OPENING * 2
    + """
        /* a comment
           of two lines */
        out[first] = HERE_pieces;
    """,
}


def place_of(marker, directed):
    """As a preprocessor counts."""
    for line in directed.split("\n"):
        if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
            place = Place(directive[2], int(directive[1]))
        elif marker in line:
            return place
        else:
            place = Place(place.file, place.line + 1)


def line_with(marker):
    lines = Path(__file__).read_text().split("\n")
    return next(number for number, line in enumerate(lines, 1) if marker in line)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_line_is_found(text):
    marker = re.search(r"HERE_\w+", text)[0]
    assert place_of(marker, placed(text, "body", callers())) == (__file__, line_with(marker))


def test_a_module_that_keeps_the_text_is_searched():
    assert place_of("first", placed(OPENING, "body", [])) == (__file__, line_with("OPENING = "))


def test_text_from_elsewhere_is_not_given_to_a_literal_that_shares_a_line():
    text = "".join(reversed("\n;0 = ]i[erehwesle")).join([TEXTS["plain"].split("out")[0], ""])
    file, line = place_of("elsewhere", placed(text, "read from a file", callers()))
    assert file == "<read from a file>" and linecache.getline(file, line).strip().startswith("elsewhere")


def call(kernel):
    return kernel(
        inputs=[], output_shapes=[(8,)], output_dtypes=[np.float32], grid=(8, 1, 1), threadgroup=(8, 1, 1)
    )


def test_errors_point_into_the_python_file():
    header = """
        inline float helper() { return HERE_header; }
    """
    with pytest.raises(mt.CompileError) as raised:
        call(mt.metal_kernel("broken", [], ["out"], TEXTS["plain"], header))
    assert isinstance(raised.value, RuntimeError)
    assert f"{__file__}:{line_with('HERE_header')}:40: error" in str(raised.value)
    assert f"{__file__}:{line_with('HERE_plain')}:18: error" in str(raised.value)
    assert "out[i] = HERE_plain;\n" in str(raised.value)


def test_errors_point_into_a_notebooks_cell(monkeypatch):
    cell, name = (
        'kernel = mt.metal_kernel("cell", [], ["out"], """\n\nout[0] = ' + 'missing;""")',
        '/no/"cell.py',
    )
    monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(True), name))
    exec(compile(cell, name, "exec"), variables := {"mt": mt})
    with pytest.raises(mt.CompileError, match=r'/no/"cell.py:3:10: error.*\n +out\[0\] = missing;'):
        call(variables["kernel"])
