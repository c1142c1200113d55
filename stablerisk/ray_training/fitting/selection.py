"""`train.backbone: auto`: which learners are fitted, and the model that is made of them."""

import numpy as np

from stablerisk.ray_training.data.histories import Rows
from stablerisk.ray_training.data.vocabulary import Vocabulary
from stablerisk.ray_training.fitting.blending import blend
from stablerisk.ray_training.fitting.group import Group
from stablerisk.ray_training.fitting.learners import Learner, is_network
from stablerisk.ray_training.fitting.ridge import log_loss
from stablerisk.ray_training.model import Model
from stablerisk.shared.stages.training import Candidate, Selection
from stablerisk.shared.study.settings import AUTO, Train


def candidates(settings: Train) -> dict[str, Train]:
    """By name. Networks come first, since a model's first member shapes its survival curve."""
    if settings.backbone != AUTO:
        return {settings.backbone: settings}
    found = {}
    for family in sorted(settings.backbones, key=lambda name: not is_network(name)):
        head = "survival" if settings.survival and is_network(family) else "binary"
        found[family] = settings.alone(family, head)  # type: ignore[arg-type]
    return found


def select(
    learners: dict[str, Learner], vocabulary: Vocabulary, valid: Rows, horizon_days: int, group: Group
) -> tuple[Model, Selection]:
    judged = valid.where(valid.loss_weights(survival=False) > 0)
    label = judged["label"].astype(float)
    weight = judged.loss_weights(survival=False)
    examples = vocabulary.encode(judged)
    logits = np.array([learner.logits(examples) for learner in learners.values()])
    found = blend(logits, label, weight, group)
    shares = found.shares.tolist()
    members = [
        (learner, share)
        for place, (learner, share) in enumerate(zip(learners.values(), shares, strict=True))
        if share or (place == 0 and learner.settings.survival)
    ]
    losses = group.sum(log_loss(logits, label) @ weight) / group.sum(weight.sum())
    tried = [Candidate(name=n, share=s, log_loss=loss) for n, s, loss in zip(learners, shares, losses, strict=True)]
    model = Model(vocabulary, members, horizon_days, found.intercept, found.slope)
    return model, Selection(candidates=tried, slope=found.slope)
