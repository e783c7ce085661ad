"""Checks a call's arguments against the kernel's signature, and turns them into the bindings that a back end takes."""
