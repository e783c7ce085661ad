"""Names of kernels on the GPU."""

import re

from metalloid._msl.compiler import Entry


def symbol_of(entry: Entry) -> str:
    """What profilers show. The suffix keeps it clear of PTX's own words."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", entry.signature.name)
    return f"{name}_kernel" if name[:1].isalpha() else f"kernel_{name}"
