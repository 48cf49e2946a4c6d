"""Sets up the process of the `envdiff` command, for a quick start."""

import gc
import os


def main() -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its threads spin at import, and our matrices are small
    gc.disable()  # modules and the grammar live to the end, so the collector need not walk them, now or at exit
    try:
        from envdiff import api, cli

        api.compile("")
    except KeyboardInterrupt:
        return 130
    gc.freeze()
    gc.enable()
    return cli.main()


if __name__ == "__main__":
    raise SystemExit(main())
