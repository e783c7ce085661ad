import sys

import pytest
from metal import app, declarations


@pytest.fixture(scope="session")
def headers(tmp_path_factory):
    declarations.write_headers(folder := tmp_path_factory.mktemp("headers"))
    return folder


@pytest.fixture(scope="session")
def built(headers, tmp_path_factory):
    """Exports a graph, and compiles it for a Mac and for this machine."""

    def build(graph, name, **named):
        *_, implementation = graph.export(tmp_path_factory.mktemp(name), name, **named)
        code = app.compile_for_a_mac(implementation, headers, "-fobjc-arc")
        assert f"_{name}_encode".encode() in code and b"_objc_msgSend" in code
        if sys.platform != "linux":
            pytest.skip("messages are forwarded only on Linux")
        return app.Export(implementation, headers)

    return build
