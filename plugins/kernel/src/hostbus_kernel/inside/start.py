"""The kernel's script. It loads this folder as the package `hostbus_cell`, and leaves nothing of ours on the path."""

import sys
from importlib import import_module, util

if __name__ == "__main__":
    folder = __file__.rpartition("/")[0]
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    spec = util.spec_from_file_location("hostbus_cell", f"{folder}/__init__.py")
    assert spec
    sys.modules[spec.name] = util.module_from_spec(spec)
    import_module("hostbus_cell.app").main()
