import click

from accel.cli.completion import SHELLS, completer


@click.command()
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the code that makes Tab complete commands, scripts, methods, jobs, lists and tables.

    \b
    In ~/.bashrc:                   eval "$(ax completion bash)"
    In ~/.zshrc, after compinit:    eval "$(ax completion zsh)"
    In ~/.config/fish/config.fish:  ax completion fish | source
    """
    print(completer(context.find_root().command, shell).source())
