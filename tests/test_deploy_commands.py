"""Every command line in deploy/ is accepted by the parser of the program that it starts."""

import argparse
import json
import re
import runpy
import shlex
from pathlib import Path

import click
import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

from daskcluster.command.commands import commands

DEPLOY = Path(__file__).parents[1] / "deploy"
DASK = click.Group("dask", {"scheduler": dask_scheduler.main, "worker": dask_worker.main})


def find_yaml_commands(node):
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    for child in children:
        yield from find_yaml_commands(child)
    if isinstance(node, dict) and "args" in node:
        yield node["args"]
    if isinstance(node, dict) and "command" in node:
        yield shlex.split(node["command"])


def find_commands(path):
    text = path.read_text().replace("\\\n", " ")
    if path.suffix == ".yaml":
        return list(find_yaml_commands(yaml.safe_load(text)))
    if path.name == "Dockerfile":
        return [json.loads(line) for line in re.findall(r"^CMD (.*)", text, re.MULTILINE)]
    # In a `docker run` line, the command follows the name of the image or service.
    pattern = r"^(?:docker .*run .* )?((?:daskcluster|python run\.py) [a-z-].*)"
    return [shlex.split(line) for line in re.findall(pattern, text, re.MULTILINE)]


COMMANDS = [
    (path, command)
    for path in sorted(DEPLOY.glob("*/*"))
    if path.is_file()
    for command in find_commands(path)
]


class ParsedArguments(Exception):
    """Stops a script once it has parsed its arguments."""


def parse_script_arguments(script, arguments, monkeypatch):
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser):
        raise ParsedArguments(parse_args(parser, arguments))

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    with pytest.raises(ParsedArguments) as stopped:
        runpy.run_path(str(script))
    return stopped.value.args[0]


def test_every_deployment_file_has_a_command():
    assert {path for path, _ in COMMANDS} == set(filter(Path.is_file, DEPLOY.glob("*/*")))


@pytest.mark.parametrize(
    ("path", "command"), COMMANDS, ids=[f"{p.parent.name}/{p.name}" for p, _ in COMMANDS]
)
def test_the_command_is_parsed(path, command, monkeypatch):
    if command[0] == "python":
        options = parse_script_arguments(path.parent / command[1], command[2:], monkeypatch)
        command = ["daskcluster", *options.command]
    group = {"daskcluster": commands, "dask": DASK}[command[0]]
    if command[1:] == ["--help"]:
        assert group.main(command[1:], standalone_mode=False) == 0
        return
    with group.commands[command[1]].make_context(command[1], command[2:]) as context:
        assert context.args == []
        assert not context.params.get("preload_argv")  # where Dask puts unknown options
