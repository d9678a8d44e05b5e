"""`--deterministic`: fixed seeds and no autotuning, so that every start launches the same kernels."""

import os
from typing import Any, Dict, Mapping

from . import hooks


def variables(environment: Mapping[str, str]) -> Dict[str, str]:
    """Return the variables that have to be in the environment before the program starts."""
    return {
        "PYTHONHASHSEED": "0",
        "TORCHINDUCTOR_MAX_AUTOTUNE": "0",
        "TORCHINDUCTOR_DETERMINISTIC": "1",
        "TF_CUDNN_USE_AUTOTUNE": "0",
        "XLA_FLAGS": (environment.get("XLA_FLAGS", "") + " --xla_gpu_autotune_level=0").strip(),
    }


def fix_seeds() -> None:
    rank = os.environ.get("RANK", "")
    seed = int(rank) if rank.isdigit() else 0

    def seed_numpy(random: Any) -> None:
        random.seed(seed)
        default_rng, seeds = random.default_rng, random.SeedSequence(seed)
        random.default_rng = lambda seed=None: default_rng(seeds.spawn(1)[0] if seed is None else seed)

    def fix_torch(torch: Any) -> None:
        torch.manual_seed(seed)
        torch.backends.cudnn.benchmark = False
        # Many scripts switch it on themselves, so the assignment has to do nothing.
        type(torch.backends.cudnn).benchmark = property(lambda _: False, lambda _, value: None)

    # JAX has no global seed: its keys are explicit.
    hooks.when_imported("random", lambda random: random.seed(seed))
    hooks.when_imported("numpy.random", seed_numpy)
    hooks.when_imported("torch", fix_torch)
    hooks.when_imported("tensorflow", lambda tensorflow: tensorflow.random.set_seed(seed))
