"""What running a model may take on a cluster. The rates are cautious guesses, not measurements."""

import math
from dataclasses import replace

from probegeom.activations.identity import ModelIdentity
from probegeom.activations.settings import ModelSettings
from probegeom.pipeline.tasks import Cost
from probegeom.studies.upstream.domains import PlannedDomain

CPU_FLOPS = 5e10
GPU_FLOPS = 2e13
GPU_MEMORY_MB = 80_000
LOAD_MB_PER_SECOND = 100
# Torch itself, a batch, and prepacked weights.
TORCH_MEMORY_MB = 3000
COPIES = 3
WORKING_ROOM = 1.1
CHARACTERS_PER_TOKEN = 3


def model_cost(
    identity: ModelIdentity, model: ModelSettings, n_tokens: float, *, depth: int
) -> Cost:
    """For loading `depth` blocks, and running `n_tokens` tokens through them."""
    on_gpu = model.device != "cpu"
    is_half = model.dtype in ("bfloat16", "float16") or (model.dtype == "auto" and on_gpu)
    # The two extra blocks stand for the embeddings.
    share = 1 if model.trust_remote_code else min((depth + 2) / identity.n_layers, 1)
    weights_mb = share * identity.n_parameters * (2 if is_half else 4) / 1e6
    n_gpus = math.ceil(WORKING_ROOM * weights_mb / GPU_MEMORY_MB) if model.device == "auto" else 1
    return Cost(
        memory_mb=TORCH_MEMORY_MB + WORKING_ROOM * weights_mb,
        seconds=2 * share * identity.n_parameters * n_tokens / (GPU_FLOPS if on_gpu else CPU_FLOPS),
        setup_seconds=weights_mb / LOAD_MB_PER_SECOND,
        gpus=n_gpus if on_gpu else 0,
    )


def extraction_cost(
    identity: ModelIdentity, model: ModelSettings, planned: PlannedDomain, layers: list[int]
) -> Cost:
    """For one domain and one of the `layers` that share a pass."""
    n_tokens = planned.n_characters / CHARACTERS_PER_TOKEN / len(layers)
    cost = model_cost(identity, model, n_tokens, depth=max(layers))
    stored_mb = len(planned.domain.rows) * identity.width * 4 * COPIES / 1e6
    return replace(cost, memory_mb=cost.memory_mb + stored_mb)
