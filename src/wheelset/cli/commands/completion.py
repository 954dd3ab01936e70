"""`wheelset completion`."""

import argparse

import shtab

from wheelset.cli import main as cli

EXAMPLES = """\
examples:
  wheelset completion bash > ~/.local/share/bash-completion/completions/wheelset
  wheelset completion zsh > "${fpath[1]}/_wheelset\""""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS, help="the shell to complete in")


def run(arguments: argparse.Namespace) -> None:
    print(shtab.complete(cli.make_parser(), shell=arguments.shell))
