"""Exits with 0 only if the requirements in its arguments, as names and specifiers in turn, are all installed."""

import importlib
import importlib.metadata
import importlib.util
import sys


def is_satisfied(name: str, specifier: str) -> bool:
    installed = importlib.metadata.version(name)
    if not specifier:
        return True
    package = "packaging" if importlib.util.find_spec("packaging") else "pip._vendor.packaging"
    return installed in importlib.import_module(f"{package}.specifiers").SpecifierSet(specifier)


sys.exit(not all(map(is_satisfied, sys.argv[1::2], sys.argv[2::2])))
