"""Weight learning. `pipeline` has the entry point."""

from mlnqa.utils.registry import Registry

LEARNERS = Registry(
    "method",
    {
        "likelihood": "mlnqa.learn.likelihood:LikelihoodLearner",
        "perceptron": "mlnqa.learn.perceptron:PerceptronLearner",
        "margin": "mlnqa.learn.margin:MarginLearner",
        "pseudolikelihood": "mlnqa.learn.pseudolikelihood:PseudolikelihoodLearner",
    },
)
