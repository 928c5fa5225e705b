"""The concepts study's settings, and the fixed choices that its plan and its jobs share."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from probegeom.activations.settings import ModelSettings
from probegeom.probing.settings import CovarianceSettings
from probegeom.settings import Location, OneOrMore, Seed, Settings

BUILTIN = "builtin"
# Each half of the text then has twice as many tokens as dimensions.
MIN_TOKENS_PER_FEATURE = 4
# The intervention's word, and its counterparts in gender and in case.
TESTED_WORDS = ("king", "queen", "King")


class StudySettings(Settings):
    kind: Literal["concepts"]
    pairs: OneOrMore[Location]
    min_pairs: Annotated[int, Field(ge=2)]
    text: Location | None
    tokens_per_feature: Annotated[int, Field(ge=MIN_TOKENS_PER_FEATURE)]


class ConceptsSettings(Settings):
    study: StudySettings
    model: ModelSettings
    covariance: CovarianceSettings
    seed: Seed

    @field_validator("covariance")
    @classmethod
    def _suits_a_vocabulary(cls, covariance: CovarianceSettings) -> CovarianceSettings:
        if covariance.scopes[0] != "total":
            raise ValueError("a vocabulary has no classes, so leave out covariance.scopes")
        if covariance.methods[0] == "robust":
            raise ValueError(
                "the causal inner product weighs all tokens alike, so choose another than robust"
            )
        methods = [method for method in covariance.methods if method != "robust"]
        return covariance.model_copy(update={"methods": methods})
