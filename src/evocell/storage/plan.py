"""The stored forms of a search's plan and candidate set.

`nas.planning.plan.Plan` and `nas.planning.candidates.CandidateSet` describe the fields.
"""

from pydantic import BaseModel


class StoredPlan(BaseModel):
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


class StoredCandidateSet(BaseModel):
    # Architectures in text form.
    baselines: list[list[str]]
    macs_range: tuple[float, float] | None
    min_params: int
    space_macs_range: tuple[float, float] | None


class PretrainedPlan(BaseModel):
    """How a search that includes the `pretrained` space spends one budget.

    Attributes:
        seconds: The time that was available; without a time limit, the nominal time.
        first_model: The architecture of the frozen model that precedes the trials, if any.
        first_model_seconds: The time for fitting it.
        probe_seconds: The time for probes.
        max_probe_work: The largest nominal training time per image of a probed network.
        max_tuning_work: Likewise, of a network that the budget can fine-tune.
        bucket_costs: The upper cost of each bucket, in descending order.
        contender_counts: The number of short trainings for each bucket.
        contender_seconds: The length of each of them.
        probe_image_count: The training images in a probe.
        valid_image_count: The validation images on which models are compared.
        scratch_size: The input size of networks that are trained from scratch.
        quarter_turns: Whether to augment with vertical flips and quarter turns.
    """

    seconds: float
    first_model: str | None
    first_model_seconds: float = 7.0
    probe_seconds: float
    max_probe_work: float
    max_tuning_work: float
    bucket_costs: list[float]
    contender_counts: list[int]
    contender_seconds: list[float]
    probe_image_count: int
    valid_image_count: int
    scratch_size: tuple[int, int]
    quarter_turns: bool
