"""What a user might plug in."""

from sklearn.linear_model import LogisticRegression
from torch import nn

from stablerisk.plugins import Encoder, VisitEmbedding


class Summed(Encoder):
    def __init__(self, shape, settings, width=4):
        super().__init__()
        self.visits = VisitEmbedding(shape, settings)
        self.out = nn.Linear(settings.hidden, width)
        self.width = width

    def forward(self, batch):
        return self.out((self.visits(batch) * batch.mask[..., None]).sum(dim=1))


class Regression(LogisticRegression):
    pass


class NoEncoder(nn.Linear):
    pass
