"""Random search."""

from collections.abc import Hashable, Iterable

from evocell.strategies.batch import BatchStrategy


class RandomSearch[Arch: Hashable](BatchStrategy[Arch]):
    """Samples from the space or, with an encoding, from the encoding's vector space."""

    initial_trial_count = 0

    def propose_batch(self) -> Iterable[Arch | None]:
        if self.encoder is None:
            return []  # `ask` falls back to `space.sample`.
        return [self.deduplicator.reserve_first(self.encoder.sample_architectures(self.rng))]
