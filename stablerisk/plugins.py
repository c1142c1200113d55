"""What a user's own PyTorch encoder is built from."""

from stablerisk.ray_training.data.batches import Batch
from stablerisk.ray_training.data.examples import Shape
from stablerisk.ray_training.models.backbones.layers import CodeEmbedding, Encoder, VisitEmbedding, at_last
from stablerisk.shared.study.settings import Train

__all__ = ["Batch", "CodeEmbedding", "Encoder", "Shape", "Train", "VisitEmbedding", "at_last"]
