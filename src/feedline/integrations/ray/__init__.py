"""Ray: datasets to and from Ray Data, and `map`, conversion and counting on a cluster."""

from feedline.integrations.ray.export import to_ray
from feedline.integrations.ray.map import ray_workers
from feedline.integrations.ray.source import from_ray

__all__ = ["from_ray", "ray_workers", "to_ray"]
