"""Run programs written for classic TVM: after `import tekit.classic`, `import tvm` and `import topi` find tekit.

`python -m tekit.classic script.py` does the same for a script that you would rather not edit.
`names` lists what each TVM name means here, and `absent` says what to use for the rest.
"""

from tekit.classic import fields, flat, libraries, namespaces, runtime, targets
from tekit.ir import promote

namespaces.install()
fields.install()
libraries.register_cblas()
promote.division_truncates.append(flat.division_truncates)
targets.read_thread_count()
