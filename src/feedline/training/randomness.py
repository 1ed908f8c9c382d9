"""The global random generators of Python, NumPy and, once it is imported, PyTorch."""

import random
import sys

import numpy as np

from feedline.training.npz import pack, unpack


def save_random_state() -> bytes:
    state = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state().numpy()
    return pack(state)


def load_random_state(saved: bytes) -> None:
    state = unpack(saved)
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "torch" in state and (torch := sys.modules.get("torch")):
        torch.set_rng_state(torch.from_numpy(state["torch"]))
        if "cuda" in state and torch.cuda.is_available():
            torch.cuda.set_rng_state(torch.from_numpy(state["cuda"]))
