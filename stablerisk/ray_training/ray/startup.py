"""Starting Ray, embedded or inside a cluster's job."""

import os
import tempfile
from typing import Any

import ray

from stablerisk.shared.engine_versions import EMBEDDED_RAY, RAY


def is_embedded() -> bool:
    return os.environ.get("RAY_ADDRESS") == "local"


def start() -> None:
    if ray.is_initialized():
        return
    (EMBEDDED_RAY if is_embedded() else RAY).require(ray.__version__)
    if is_embedded():
        # Tensors never pass through the object store, so it can be small.
        private: dict[str, Any] = {"_node_ip_address": "127.0.0.1", "_temp_dir": tempfile.gettempdir()}
        ray.init(include_dashboard=False, object_store_memory=200 * 2**20, **private)
    else:
        ray.init()
