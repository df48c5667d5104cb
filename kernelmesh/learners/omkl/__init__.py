"""Distributed and quantized online multi-kernel learning.

Shen, Karimi-Bidhendi and Jafarkhani (2021): one gradient step per kernel on random Fourier
features, and Hedge to weigh the kernels.
"""

from kernelmesh.learners.base import Method
from kernelmesh.learners.omkl.learner import OmklLearner
from kernelmesh.learners.omkl.pooling import OmklPooling
from kernelmesh.learners.omkl.problem import prepare
from kernelmesh.learners.omkl.settings import OmklSettings

METHOD = Method("omkl", OmklSettings, prepare, OmklLearner, OmklPooling)
