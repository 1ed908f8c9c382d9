"""The processes that train one model together."""

import os
from dataclasses import dataclass
from typing import Any, Self

from feedline.engine.launchers import rank_and_world


def launched() -> tuple[int, int]:
    """Tasks of srun or mpirun that have no address to meet at are separate jobs, as in a sweep."""
    return rank_and_world(schedulers="MASTER_ADDR" in os.environ)


@dataclass(frozen=True)
class Ranks:
    rank: int
    size: int

    @classmethod
    def alone(cls) -> Self:
        if (size := launched()[1]) > 1:
            raise ValueError(
                f"this process is one of {size} ranks, and the Estimator trains only PyTorch "
                "models on several; return (module, optimizer, loss) from model_fn"
            )
        return cls(0, 1)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value. All ranks must call it, and it waits for them."""
        return [value]
