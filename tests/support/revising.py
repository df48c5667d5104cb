"""Revising running fleets, for tests."""

import numpy as np
from click.testing import CliRunner

from kernelmesh.cli.main import kernelmesh
from tests.support.fleet import eventually


def run(member, *arguments, **options):
    """A command against a member, in this process. Its errors are raised."""
    arguments = [*map(str, arguments), "--node", str(member.address)]
    return CliRunner().invoke(kernelmesh, arguments, catch_exceptions=False, **options)


def revise(member, *arguments):
    """Return the command's output, once that member runs the new generation."""
    before = member.status().generation
    output = run(member, "revise", *arguments).output
    eventually(lambda: member.status().generation > before)
    return output


def with_c(rows, seed=0):
    """Records of y = sin(2a) + b² + 2c. Without c, the least error is 1.3."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.uniform([-2, -2, -1], [2, 2, 1], (rows, 3)).T
    y = np.sin(2 * a) + b**2 + 2 * c + rng.normal(0, 0.1, rows)
    return [dict(zip("abcy", row, strict=True)) for row in np.column_stack([a, b, c, y]).tolist()]


def as_csv(records):
    lines = [records[0], *(map(str, each.values()) for each in records)]
    return "".join(",".join(line) + "\n" for line in lines)


def error_on(client, records):
    values = client.predict(records).values
    return np.mean((np.array(values) - [each["y"] for each in records]) ** 2)
