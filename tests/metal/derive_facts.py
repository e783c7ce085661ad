"""Writes facts.txt, the part of PyObjC's metadata that the stand-in holds Metalloid to.

    python tests/metal/derive_facts.py

pip fetches pyobjc-framework-Metal twice, from wherever it is set up to look. The source archive tells what each
class and protocol has, and since which macOS. The wheel tells how the bridge converts each pointer. Selectors that
neither the back end nor the stand-in mentions are left out, so run this again after using a new one.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest.mock import MagicMock, patch

PACKAGE = "pyobjc-framework-Metal==13.1"
HERE = Path(__file__).parent
USERS = (HERE / "standin", HERE.parent.parent / "src" / "metalloid" / "_backends" / "metal")
SIMPLE_TYPES = {
    "Q": "uint",
    "q": "int",
    "Z": "bool",
    "{MTLSize=QQQ}": "3uints",
    "{MTLOrigin=QQQ}": "3uints",
    "{_NSRange=QQ}": "2uints",
}
# Enums whose values are only ever results.
OTHER_ENUMS = {
    "MTLCommandBufferStatus",
    "MTLArgumentBuffersTier",
    "MTLHazardTrackingMode",
    "MTLReadWriteTextureTier",
}


def download(folder):
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--quiet", "--dest", folder]
    for_mac = ["--only-binary=:all:", "--platform=macosx_11_0_universal2", "--python-version=3.12"]
    subprocess.run([*pip, *for_mac, PACKAGE], check=True)
    # Away from a Mac this fails, after it has unpacked the archive.
    unpack = ["--no-binary=:all:", "--no-build-isolation", "--no-clean"]
    subprocess.run([*pip, *unpack, PACKAGE], env={**os.environ, "TMPDIR": folder}, capture_output=True)
    (wheel,) = Path(folder).glob("*.whl")
    headers = max(Path(folder).glob("**/metadata/raw/arm64-*.fwinfo")).read_text()
    return json.loads(re.sub(r"(?m)^//.*", "", headers))["definitions"], zipfile.ZipFile(wheel).read(
        "Metal/_metadata.py"
    )


def bridge_metadata(source):
    """The metadata of each selector, and the enums that the module has."""
    objc, names = MagicMock(arch="arm64"), {}
    with patch.dict(sys.modules, objc=objc):
        exec(source, names)
    selectors = {
        call.args[1].decode(): call.args[2] for call in objc.registerMetaDataForSelector.call_args_list
    }
    return selectors, {
        name: int(value) for name, value in re.findall(r"\$(\w+)@(-?\d+)(?=\$)", names["enums"])
    }


def conversion(argument, bridged, enum_types):
    """What Python must pass."""
    name, code = argument["type_name"], argument["typestr"]
    if name in enum_types:
        return name
    if "callable" in bridged:  # whose first argument is the block itself
        return f"block@{len(bridged['callable']['arguments']) - 1}"
    if code == "@":
        return re.search(r"(?:MTL|NS)\w+", name)[0]
    if not code.startswith("^"):
        return SIMPLE_TYPES.get(code, "unknown")
    if bridged.get("type_modifier") == b"o":
        return "out"
    if "c_array_length_in_arg" in bridged:  # it counts self and the selector
        return f"{'bytes' if code == '^v' else 'objects'}@{bridged['c_array_length_in_arg'] - 2}"
    return "address" if code == "^v" else "null"


def methods_of(name, receivers):
    receiver = receivers.get(name, {})
    for parent in (*receiver.get("implements", ()), receiver.get("super")):
        yield from methods_of(parent, receivers) if parent else ()
    yield from (method for method in receiver.get("methods", ()) if not method["class_method"])


def fact_lines(definitions, selectors, enums, words):
    receivers = definitions["classes"] | definitions["formal_protocols"]
    enum_types, results = set(OTHER_ENUMS), []
    for name in sorted(words & receivers.keys()):
        for method in {each["selector"]: each for each in methods_of(name, receivers)}.values():
            spelled = method["selector"].replace(":", "_")
            if spelled in words:
                bridged = selectors.get(method["selector"], {}).get("arguments", {})
                arguments = [
                    conversion(argument, bridged.get(place, {}), definitions["enum_type"])
                    for place, argument in enumerate(method["args"], 2)
                ]
                enum_types |= definitions["enum_type"].keys() & arguments
                yield " ".join(["method", name, spelled, method.get("introduced", "10.11"), *arguments])
                if (result := method["retval"]["type_name"]) != "void":
                    results.append(f"result {name} {spelled} {result}")
    for enum in sorted(enum_types):
        members = (
            name for name, facts in definitions["enum"].items() if facts.get("enum") == enum and name in enums
        )
        yield " ".join(["enum", enum, *(f"{name}={enums[name]}" for name in members)])
    yield " ".join(["classes", *sorted(words & definitions["classes"].keys())])
    yield from results


def main():
    text = "".join(path.read_text() for folder in USERS for path in folder.glob("*.py"))
    words = set(re.findall(r"\w+", re.sub(r'"\s+"', "", text)))
    with tempfile.TemporaryDirectory() as folder:
        definitions, source = download(folder)
    heading = [
        f"# Derived by derive_facts.py from {PACKAGE} (MIT licence).",
        "# method RECEIVER SELECTOR FIRST_MACOS ARGUMENT...",
        "# enum TYPE NAME=VALUE...",
        "# classes NAME...: the other receivers are protocols",
        "# result RECEIVER SELECTOR TYPE, as Objective-C declares it",
    ]
    lines = fact_lines(definitions, *bridge_metadata(source), words)
    (HERE / "facts.txt").write_text("\n".join([*heading, *lines, ""]))


if __name__ == "__main__":
    main()
