"""Scores readings against what is normal, with no labels. See docs/design/series.md."""

from kernelmesh.learners.base import Method
from kernelmesh.learners.settings import Settings
from kernelmesh.learners.watch.learner import Watch, prepare
from kernelmesh.learners.watch.pooling import WatchPooling

METHOD = Method("watch", Settings, prepare, Watch, WatchPooling, lockstep=False)
