"""The entry point of `kernelmesh-fusion`."""

from kernelmesh.service.process import run_service


def main() -> None:
    run_service("kernelmesh-fusion", "kernelmesh_fusion.command")
