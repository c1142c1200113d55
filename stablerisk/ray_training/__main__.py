"""The entry point of every Ray stage, embedded or as a Ray job."""

import os

from stablerisk.ray_training.ray.dispatch import HANDLERS, warm_up
from stablerisk.shared.jobs import WARM_UP_VARIABLE, serve

serve(HANDLERS, warm_up if WARM_UP_VARIABLE in os.environ else lambda: None)
