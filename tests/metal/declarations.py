"""Metal's and Foundation's headers, as far as exported code needs them. Metal's is made from facts.txt."""

import re
from collections import defaultdict
from pathlib import Path

from .standin.bridge import ENUMS, METHODS

FACTS = [line.split(" ", 3) for line in Path(__file__).with_name("facts.txt").read_text().splitlines()]
CLASSES = next(" ".join(fact[1:]).split() for fact in FACTS if fact[0] == "classes")
RESULTS = {(fact[1], fact[2]): fact[3] for fact in FACTS if fact[0] == "result"}

RUNTIME = """
#pragma once
const char *object_getClassName(id object);
"""
FOUNDATION = """
#pragma once
#include <stdbool.h>
#include <stddef.h>
typedef unsigned long NSUInteger;
typedef bool BOOL;
#define YES true
#define NO false
#define nil ((void *)0)
typedef struct { NSUInteger location, length; } NSRange;
static inline NSRange NSMakeRange(NSUInteger location, NSUInteger length) { return (NSRange){location, length}; }
@protocol NSObject
- (instancetype)retain;
- (oneway void)release;
@end
__attribute__((objc_root_class)) @interface NSObject <NSObject>
+ (instancetype)alloc;
- (instancetype)init;
@end
@interface NSString : NSObject
+ (instancetype)stringWithUTF8String:(const char *)text;
- (const char *)UTF8String;
@end
@interface NSError : NSObject
- (NSString *)localizedDescription;
@end
"""
_STRUCTS = """
#pragma once
#import <Foundation/Foundation.h>
typedef struct { NSUInteger width, height, depth; } MTLSize;
typedef struct { NSUInteger x, y, z; } MTLOrigin;
static inline MTLSize MTLSizeMake(NSUInteger x, NSUInteger y, NSUInteger z) { return (MTLSize){x, y, z}; }
static inline MTLOrigin MTLOriginMake(NSUInteger x, NSUInteger y, NSUInteger z) { return (MTLOrigin){x, y, z}; }
"""
_PLAIN = {
    "uint": "NSUInteger",
    "bool": "BOOL",
    "2uints": "NSRange",
    "bytes": "const void *",
    "address": "const void *",
    "null": "void *",
    "objects": "const __unsafe_unretained id *",
    "out": "NSError **",
    "NSString": "NSString *",
}
_RESOURCES = ("MTLBuffer", "MTLTexture", "MTLIndirectCommandBuffer")


def _type(conversion, label):
    if conversion == "3uints":
        return "MTLOrigin" if "Origin" in label else "MTLSize"
    if conversion in ENUMS or conversion in CLASSES:
        return conversion + " *" * (conversion in CLASSES)
    return f"id<{conversion}>" if conversion.startswith("MTL") else _PLAIN.get(conversion.partition("@")[0])


def metal_header():
    """A method whose types are not all known is left out, so a use of it does not compile."""
    methods = defaultdict(list)
    receivers = {receiver for receiver, _ in METHODS}
    known = {*receivers, *ENUMS, "void", "id", "BOOL", "NSUInteger", "NSString", "NSError"}
    for (receiver, selector), (since, conversions) in METHODS.items():
        result, labels = RESULTS.get((receiver, selector), "void"), selector.split("_")
        types = list(map(_type, conversions, labels))
        if None not in types and set(re.findall(r"\w+", result)) <= known:
            parts = (
                f"{label}:({each})a{i}" for i, (label, each) in enumerate(zip(labels, types, strict=False))
            )
            available = f"__attribute__((availability(macos, introduced={since[0]}.{since[1]})))"
            methods[receiver].append(f"- ({result}){' '.join(parts) or selector} {available};")
    lines = [_STRUCTS, f"@class {', '.join(CLASSES)};"]
    lines += (f"@protocol {name};" for name in sorted(receivers - set(CLASSES)))
    for enum, members in ENUMS.items():
        lines.append(f"typedef enum {enum} : NSUInteger {enum};")
        lines.append(f"enum {enum} : NSUInteger {{ {', '.join(f'{k} = {v}' for k, v in members.items())} }};")
    for name in sorted(receivers, key=lambda name: (name != "MTLResource", name)):
        parent = "MTLResource" if name in _RESOURCES else "NSObject"
        opening = f"@interface {name} : NSObject" if name in CLASSES else f"@protocol {name} <{parent}>"
        lines += [opening, *methods[name], "@end"]
    return "\n".join(lines)


def write_headers(folder):
    headers = {
        "Metal/Metal.h": metal_header(),
        "Foundation/Foundation.h": FOUNDATION,
        "objc/runtime.h": RUNTIME,
    }
    for name, text in headers.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
