"""Run one benchmark of `benchmark.py` in a separate process: `python benchmarks MODULE.FUNCTION JSON_ARGUMENTS`.

The result is printed as a JSON object, in which `seconds` is the time of the measured operation. A training benchmark
writes its vectors to `output_path` and also reports `whole`, which includes imports, reading and saving.
"""

import json
import sys
from pkgutil import resolve_name

print(json.dumps(resolve_name(sys.argv[1])(**json.loads(sys.argv[2]))))
