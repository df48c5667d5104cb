"""The entry point of `kernelmesh-node`."""

from importlib import import_module

from kernelmesh.service.process import run_command


def main() -> None:
    run_command(lambda: import_module("kernelmesh_node.command").command)
