"""Ray: datasets to and from Ray Data, and `map`, conversion and counting on a cluster."""

from feedline.integrations.ray.exporting import to_ray
from feedline.integrations.ray.importing import from_ray
from feedline.integrations.ray.mapping import ray_workers

__all__ = ["from_ray", "ray_workers", "to_ray"]
