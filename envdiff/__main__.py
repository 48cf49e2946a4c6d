"""Sets up the process of the `envdiff` command, for a quick start and a quick end."""

import gc
import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin at import, and our matrices are small
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # so that NumPy can reuse what reading has freed
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the caller closed it
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    gc.disable()  # modules and the grammar live to the end, so the collector need not walk them
    try:
        import lark  # noqa: F401
        import numpy  # noqa: F401  # from deep inside our own imports, these two make Python's stack thrash

        from envdiff.interfaces import api, cli

        api.compile("")
    except KeyboardInterrupt:
        sys.exit(130)
    gc.freeze()
    gc.enable()
    os._exit(cli.main())  # all is written and closed, and taking the objects apart one by one would only take time


if __name__ == "__main__":
    main()
