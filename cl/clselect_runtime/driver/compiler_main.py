"""The entry point of a CompilerPool process. Its argument is the DeviceInfo as JSON."""

import json
import sys

from clselect_runtime.device_info import DeviceInfo
from clselect_runtime.driver.discovery import find_device
from clselect_runtime.errors import BuildError

if __name__ == "__main__":
    programs = find_device(DeviceInfo.model_validate_json(sys.argv[1])).programs
    for request in sys.stdin.buffer:
        print("compiling", flush=True)  # A crash after this line is not one of the driver's initialization.
        try:
            binary = programs.compile_binary(*json.loads(request))
        except BuildError:
            binary = b""
        print(json.dumps({"binary": binary.hex()}), flush=True)
