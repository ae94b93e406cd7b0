"""Describes the interpreter that runs it, as JSON. It runs on versions that are too old, to say so."""

import importlib.util
import json
import os
import sys
import sysconfig


def shared_library() -> "str | None":
    name = "libpython{}.so".format(sysconfig.get_config_var("LDVERSION"))
    # An installation that was moved still reports the folder that it was built for.
    folders = [os.path.join(sys.base_prefix, "lib"), sysconfig.get_config_var("LIBDIR") or ""]
    paths = [os.path.join(folder, name + suffix) for folder in folders for suffix in (".1.0", "")]
    return next(filter(os.path.isfile, paths), None)


description = {
    "executable": sys.executable,
    "version": sys.version_info[:2],
    "library": shared_library(),
    "has_pydantic": all(map(importlib.util.find_spec, ("pydantic", "pydantic_core"))),
    "is_virtual": sys.prefix != sys.base_prefix,
    "is_free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
}
print(json.dumps(description))
