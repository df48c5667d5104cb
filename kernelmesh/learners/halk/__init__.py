"""Heterogeneous adaptive learning with kernels (Pradhan, Bedi, Koppel and Rajawat)."""

from kernelmesh.learners.base import Method
from kernelmesh.learners.halk.descent import prepare
from kernelmesh.learners.halk.learner import Halk, HalkSettings

METHOD = Method("halk", HalkSettings, prepare, Halk)
