"""The entry point of every Ray stage, embedded or as a Ray job."""

from stablerisk.ray_training.ray.dispatch import HANDLERS, warm_up
from stablerisk.shared.jobs import serve

serve(HANDLERS, warm_up)
