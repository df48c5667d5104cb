"""A member of a fleet. Each kind has a `name`, a `model`, a `replica` and `problems`."""

from kernelmesh.member.centre import Centre
from kernelmesh.member.node import Node

Member = Node | Centre
