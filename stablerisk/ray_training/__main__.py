"""The entry point of every Ray stage, embedded or as a Ray job."""

from stablerisk.ray_training.ray.dispatch import run_stage
from stablerisk.shared.jobs import serve

serve(run_stage)
