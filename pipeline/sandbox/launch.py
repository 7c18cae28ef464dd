"""Start a zygote, as a script: SOCKET [NAME=FILE ...].

Each FILE is loaded as the package NAME. Putting its folder on the path instead would show another interpreter all our
packages, among them our version of its runtime.
"""

import importlib
import importlib.util
import sys

if __name__ == "__main__":
    for name, _, file in (argument.partition("=") for argument in sys.argv[2:]):
        spec = importlib.util.spec_from_file_location(name, file)
        if spec and spec.loader:
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
    importlib.import_module("opverify.pipeline.sandbox.zygote").main()
