"""A node's learner inside your own program, with no service, in River's convention."""

from kernelmesh.embedded.learner import Classifier, Learner, Regressor, SeriesLearner

__all__ = ["Classifier", "Learner", "Regressor", "SeriesLearner"]
