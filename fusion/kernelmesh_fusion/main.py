"""The entry point of `kernelmesh-fusion`."""

from importlib import import_module

from kernelmesh.service.process import run_command


def main() -> None:
    run_command(lambda: import_module("kernelmesh_fusion.command").command)
