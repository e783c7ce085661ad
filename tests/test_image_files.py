"""Image files whose samples alone do not say what they show, through `dev.texture` and `metalloid run`."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from metalloid import _cli

SOURCE = """
#include <metal_stdlib>
using namespace metal;
kernel void look(texture2d<float> in, device float4* out, uint2 p [[thread_position_in_grid]]) {
    out[p.y * in.get_width() + p.x] = in.read(p);
}
"""


def png(depth, colour_type, width, row, key):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">2I5B", width, 1, depth, colour_type, 0, 0, 0))
    rest = chunk(b"IDAT", zlib.compress(b"\0" + row)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"tRNS", struct.pack(f">{len(key)}H", *key)) + rest


def tiff(width, height, bits, data, *, photometric=1, orientation=1, order="<"):
    tags = {
        256: width,
        257: height,
        258: bits,
        259: 1,
        262: photometric,
        273: 8,
        274: orientation,
        279: len(data),
    }
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def grey(levels, white, alpha=1):
    levels = np.atleast_2d(levels) / white
    return np.dstack([levels, levels, levels, np.broadcast_to(alpha, levels.shape)])


SIX, ON_ITS_SIDE = np.arange(6), [[3, 0], [4, 1], [5, 2]]
WORDS = struct.pack(">3H", 0, 32768, 65535)
FILES = {
    "TIFF on its side": (tiff(3, 2, 8, bytes(range(6)), orientation=6), grey(ON_ITS_SIDE, 255)),
    "16-bit TIFF on its side": (
        tiff(3, 2, 16, SIX.astype(">u2").tobytes(), orientation=8, order=">"),
        grey([[2, 5], [1, 4], [0, 3]], 65535),
    ),
    "12-bit TIFF": (tiff(4, 1, 12, bytes.fromhex("000800fff001")), grey([0, 2048, 4095, 1], 4095)),
    "TIFF whose white is 0": (tiff(2, 1, 16, b"\0\0\xff\xff", photometric=0), grey([1, 0], 1)),
    "16-bit PGM": (b"P5 3 1 65535\n" + WORDS, grey([0, 32768, 65535], 65535)),
    "PGM as text, up to 1000": (b"P2 3 1 1000\n0 500 1000\n", grey([0, 500, 1000], 1000)),
    "1-bit PNG with a key": (png(1, 0, 2, b"\x40", [1]), grey([0, 1], 1, [1, 0])),
    "2-bit PNG with a key": (png(2, 0, 4, b"\x1b", [2]), grey([0, 1, 2, 3], 3, [1, 1, 0, 1])),
    "grey PNG with a key": (png(8, 0, 2, b"\0\x07", [0]), grey([0, 7], 255, [0, 1])),
    "16-bit PNG with a key": (png(16, 0, 3, WORDS, [32768]), grey([0, 32768, 65535], 65535, [1, 0, 1])),
    "RGB PNG with a key": (
        png(8, 2, 2, b"\1\2\3\1\2\4", [1, 2, 3]),
        np.array([[[1, 2, 3, 0], [1, 2, 4, 255]]]) / 255,
    ),
    "16-bit RGB PNG with a key": (
        png(16, 2, 2, WORDS + bytes(6), [0, 32768, 65535]),
        [[[0, 128 / 255, 1, 0], [0, 0, 0, 1]]],
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_kernel_sees_what_the_file_shows(cpu, tmp_path, monkeypatch, name):
    data, expected = FILES[name]
    height, width, _ = np.shape(expected)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "image").write_bytes(data)
    (tmp_path / "look.metal").write_text(SOURCE)
    arguments = [
        "in=@image",
        f"out=zeros:{height * width}",
        "--save",
        "out=out.npy",
        "--threads",
        f"{width},{height}",
    ]
    assert _cli.main(["run", "look.metal", "look", *arguments, "--device", "cpu"]) == 0
    np.testing.assert_allclose(np.load("out.npy").reshape(height, width, 4), expected, atol=1e-5)

    with Image.open("image") as image:
        texels = cpu.texture(image).numpy().reshape(height, width, -1)
        assert image.filename == "image"
    channels = {1: [0], 2: [0, 3], 4: [0, 1, 2, 3]}[texels.shape[2]]
    assert 3 in channels or np.all(np.asarray(expected)[..., 3] == 1)
    np.testing.assert_allclose(
        texels / np.iinfo(texels.dtype).max, np.asarray(expected)[..., channels], atol=1e-5
    )


def test_a_format_without_room_for_alpha_still_takes_an_image_with_a_key(cpu):
    image = Image.fromarray(np.array([[0, 7]], np.uint8))
    image.info["transparency"] = 7
    assert cpu.texture(image, format="r8unorm").numpy().tolist() == [[0, 7]]
    assert cpu.texture(image, format="bgra8unorm").numpy().tolist() == [[[0, 0, 0, 255], [7, 7, 7, 0]]]
