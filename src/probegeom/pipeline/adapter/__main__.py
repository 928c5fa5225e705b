"""Snakemake's own command, without its notice of the profile that we chose."""

import io
import sys
from contextlib import redirect_stderr

from snakemake.cli import args_to_api, parse_args
from snakemake.exceptions import print_exception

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
