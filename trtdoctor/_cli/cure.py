import click


@click.command()
def fix() -> None: ...
@click.command()
def scaffold() -> None: ...
