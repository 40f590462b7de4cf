import click

from accel.build.script import run_script
from accel.cli.progress import BuildDisplay
from accel.daemon.catalogue import find_script
from accel.error import AccelError
from accel.store.store import Store


@click.command()
@click.argument("name", default="build")
@click.option("-p", "--fullpath", "--full-path", "full_path", is_flag=True, help="Show each job's directory.")
@click.pass_context
def command(context: click.Context, name: str, full_path: bool) -> None:
    """Run build.py, or build_NAME.py.

    Each job gets a line: MAKE if it ran, link if an earlier one was reused.
    """
    store = Store.current()
    module = find_script(store.project, name)
    print(module, flush=True)
    try:
        code = run_script(store, module, BuildDisplay(full_path=full_path), lambda text: click.echo(text, err=True))
    except BrokenPipeError:
        raise
    except Exception as error:
        click.echo(_explain(error), err=True)
        code = 1
    context.exit(code)


def _explain(error: Exception) -> str:
    import traceback

    from accel.runtime.failure import describe_failure, is_users_frame

    if not isinstance(error, AccelError):
        return describe_failure(error).rstrip()
    frames = list(filter(is_users_frame, traceback.extract_tb(error.__traceback__)))
    where = [f"  in {frame.filename}, line {frame.lineno}: {frame.line}" for frame in frames[-1:]]
    return "\n".join([f"Error: {error}", *where])
