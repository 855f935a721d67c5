"""The entry point: the group of commands, and the conversion of errors to messages and exit statuses."""

import sys
import warnings
from difflib import get_close_matches

import click

from clselect.cli.commands import bench, check, compile, devices, explain, kernels, new, operators, run, tune
from clselect.cli.output import print_text
from clselect_runtime.errors import Error

_COMMAND_MODULES = (bench, check, compile, devices, explain, kernels, new, operators, run, tune)
_FAILURE_STATUS = 1
_USAGE_STATUS = 2
_INTERRUPT_STATUS = 130


class _SuggestingGroup(click.Group):
    """A group that suggests the closest name for an unknown command."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in self.commands and (matches := get_close_matches(args[0], self.commands, n=1)):
            raise click.UsageError(f"No such command {args[0]!r}. Did you mean {matches[0]!r}?")
        return super().resolve_command(ctx, args)


@click.group(
    cls=_SuggestingGroup,
    commands=[module.command for module in _COMMAND_MODULES],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="clselect")
def command_group() -> None:
    """Select, explain, run and tune OpenCL kernels for convolution and related operators."""


def main(args: list[str] | None = None) -> None:
    """Run a command and exit: with status 2 for invalid arguments, and with 1 for any other failure.

    Args:
        args: The arguments after the program's name. The default is `sys.argv[1:]`.
    """
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_text(f"warning: {message}", to_stderr=True)
        try:
            sys.exit(command_group.main(args, "clselect", standalone_mode=False))
        except click.exceptions.NoArgsIsHelpError as error:
            message, status = error.format_message(), _USAGE_STATUS
        except click.ClickException as error:
            message, status = f"error: {error.format_message()}", error.exit_code
        except click.Abort:
            message, status = "interrupted", _INTERRUPT_STATUS
        except Error as error:
            message, status = f"error: {error}", _FAILURE_STATUS
        except (ValueError, TypeError, OSError) as error:
            message, status = f"error: {error}", _USAGE_STATUS
    print_text(message, to_stderr=True)
    sys.exit(status)
