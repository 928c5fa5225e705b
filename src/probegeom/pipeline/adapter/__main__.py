"""Snakemake's own command, without its notice of the profile that we chose."""

import io
import os
import sys
from contextlib import redirect_stderr, suppress

from snakemake.cli import args_to_api, parse_args
from snakemake.common import get_appdirs
from snakemake.exceptions import print_exception

with suppress(OSError):
    os.makedirs(cache := get_appdirs().user_cache_dir, exist_ok=True)  # noqa: PTH103
if not os.access(cache, os.W_OK | os.X_OK):
    sys.exit(
        f"error: Snakemake cannot write its cache, {cache}. If your home folder is read-only, set "
        "XDG_CACHE_HOME to a folder that you can write to."
    )

try:
    with redirect_stderr(printed := io.StringIO()):
        parser, arguments = parse_args(sys.argv[1:])
except SystemExit:
    sys.stderr.write(printed.getvalue())
    raise
except Exception as error:
    print_exception(error)
    sys.exit(1)
sys.exit(0 if args_to_api(arguments, parser) else 1)
