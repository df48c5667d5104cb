"""The entry point of `kernelmesh-node`."""

from kernelmesh.service.process import run_service


def main() -> None:
    run_service("kernelmesh-node", "kernelmesh_node.command")
