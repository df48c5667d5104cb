"""Exact least squares on each node, reconciled by the network. See docs/design/consensus.md."""

from kernelmesh.learners.base import Method
from kernelmesh.learners.consensus.learner import Consensus
from kernelmesh.learners.consensus.pooling import ConsensusPooling
from kernelmesh.learners.consensus.problem import prepare
from kernelmesh.learners.consensus.settings import ConsensusSettings

METHOD = Method(
    "consensus", ConsensusSettings, prepare, Consensus, ConsensusPooling, lockstep=False
)
