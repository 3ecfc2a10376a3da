"""The averaged structured perceptron."""

from mlnqa.learn.online import train_online
from mlnqa.learn.problem import Problem
from mlnqa.utils.arrays import FloatArray


class PerceptronLearner:
    def fit_weights(self, problem: Problem) -> FloatArray:
        return train_online(problem, problem.options.rate or 1.0)
