"""From each prompt's log-odds to mean effects, with intervals over prompts."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from probegeom.geometry.probes.scores import TAIL
from probegeom.studies.steering.directions import RANDOM


def at_home(effects: pd.DataFrame, homes: Mapping[str, str], names: Sequence[str]) -> pd.DataFrame:
    """Each prompt's effect under the directions of the domains or probes that it is for.

    A random direction has no right sign, so each is turned the way in which it helps these prompts
    on average. Their mean over the prompts is then the mean absolute effect of a random direction.
    """
    is_random = effects["direction"] == RANDOM
    found = []
    for name in names:
        is_own = effects["prompts"] == homes.get(name, effects["prompts"])
        drawn = effects[is_own & is_random]
        signs = np.sign(drawn.groupby(["domain", "kl"])["effect"].transform("mean"))
        turned = drawn.assign(domain=name, effect=drawn["effect"] * signs)
        keys = ["direction", "domain", "kl", "prompts", "number"]
        found.append(effects[is_own & ~is_random & (effects["domain"] == name)][[*keys, "effect"]])
        found.append(turned.groupby(keys, as_index=False, sort=False)[["effect"]].mean())
    return pd.concat(found, ignore_index=True)


def over_prompts(effects: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """The mean for each of `keys` with Student's interval, in which each prompt counts once."""
    by_prompt = effects.groupby(list(dict.fromkeys([*keys, "prompts", "number"])), sort=False)
    grouped = by_prompt["effect"].mean().groupby(keys, sort=False)
    mean, count = grouped.mean(), grouped.count()
    margin = stdtrit(count - 1, 1 - TAIL) * grouped.sem()
    columns = {"effect": mean, "effect_low": mean - margin, "effect_high": mean + margin}
    table = pd.DataFrame(columns | {"n_prompts": count}).reset_index()
    table.loc[(table["direction"] == RANDOM) & (table["effect_low"] < 0), "effect_low"] = 0
    return table
