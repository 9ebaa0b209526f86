"""`exec`."""

import os
import runpy
import sys

import click

from ..._api.frameworks import patch
from ..app import command


@command("exec", allow_interspersed_args=False)
@click.option("-m", "is_module", is_flag=True, help="APP is a module, as for `python -m`.")
@click.option(
    "--framework",
    "frameworks",
    metavar="NAME",
    multiple=True,
    help="Patch only this one. Default: all that are installed.",
)
@click.argument("app")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def execute(
    is_module: bool, frameworks: tuple[str, ...], app: str, arguments: tuple[str, ...]
) -> None:
    """Run a script or module with its frameworks patched."""
    from importlib.util import find_spec

    from ..._seam.patching import chosen

    # As Python does, and in place of the folder of this command.
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(app))
    if not (find_spec(app.partition(".")[0] or "-") if is_module else os.path.exists(app)):
        raise click.ClickException(f"There is no {'module' if is_module else 'file'} {app}.")
    if not chosen(frameworks):
        raise click.ClickException(
            "No supported framework is installed, so the app would run unprotected. Install "
            "resumable in the app's own environment."
        )
    if url := click.get_current_context().meta.get("url"):
        os.environ["RESUMABLE_URL"] = url
    patch(*frameworks)
    sys.argv = [app, *arguments]
    try:
        if is_module:
            runpy.run_module(app, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(app, run_name="__main__")
    except Exception as error:  # the app's errors are its own, and keep their traceback
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
