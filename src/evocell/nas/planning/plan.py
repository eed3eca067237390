"""`Plan`: how a search spends one budget."""

from dataclasses import asdict, dataclass
from typing import Self

from evocell.storage.plan import StoredPlan


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """The lengths of the trial, promotion and final training stages.

    Attributes:
        max_macs: The largest candidate's MACs; None if the user chose the network sizes.
        max_trial_count: Trials stop at this count, or when only the later stages' time is left.
        expected_trial_count: The number of trials that the time is expected to allow.
        population_size: Of an evolutionary strategy.
        trial_image_count: The training images that a trial sees.
        trial_valid_image_count: The validation images that a trial is scored on.
        promotions_per_bucket: The most trials to promote in each cost bucket; 0 for no promotion.
        promotion_image_count: The training images that a promoted trial sees.
        promotion_seconds: The time reserved for promotions.
        scaling_exponent: The final error is proportional to the training time per image, to this
            power.
        finalist_count: The number of cost buckets.
        final_training_seconds: The time reserved for final training.
        largest_finalist_fraction: The fraction of that time that the largest finalist gets.
        final_image_count: The training images that the largest finalist is expected to see.
        is_count_based: Whether finalists stop at `final_image_count`, and not only by time.
        final_network: The size at which finalists train, if it differs from their trials'.
    """

    max_macs: int | None
    max_trial_count: int | None
    expected_trial_count: int
    population_size: int
    trial_image_count: int
    trial_valid_image_count: int
    promotions_per_bucket: int
    promotion_image_count: int
    promotion_seconds: float
    scaling_exponent: float
    finalist_count: int
    final_training_seconds: float
    largest_finalist_fraction: float
    final_image_count: int
    is_count_based: bool
    final_network: str | None

    @classmethod
    def from_stored(cls, stored: StoredPlan) -> Self:
        return cls(**stored.model_dump())

    def to_stored(self) -> StoredPlan:
        return StoredPlan(**asdict(self))
