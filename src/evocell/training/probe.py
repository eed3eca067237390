"""The probe: a ridge head on frozen features, scored by its leave-one-out predictions."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import SmoothScores, compute_smooth_scores
from evocell.networks.pretrained.base import PretrainedClassifier
from evocell.networks.pretrained.builder import BackboneWeights
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.layout import OpaqueLayout
from evocell.training.batches import to_network_input
from evocell.training.features import build_inherited_network, iterate_features, split_into_batches
from evocell.training.linear_head import RidgeProbe
from evocell.training.trainer import Trainer

# Shallower networks have too few features to be worth scoring.
MIN_TRUNCATION_DEPTH = 2
_MAX_CACHE_BYTES = 192 * 2**20
_MAX_ENTRY_BYTES = _MAX_CACHE_BYTES // 12


class _Prefix(NamedTuple):
    """The output of a network's first layers for each batch, and their truncations' scores."""

    states: list[Tensor]
    scores_by_depth: dict[int, SmoothScores]

    @property
    def byte_count(self) -> int:
        return sum(state.nbytes for state in self.states)


class Prober:
    """Probes networks on one sample of images. Those that share a prefix share its activations."""

    def __init__(self, indices: Indices) -> None:
        self._indices = indices
        self._prefixes = OrderedDict[Hashable, _Prefix]()

    def probe(
        self,
        trainer: Trainer,
        arch: PretrainedArch,
        backbone: BackboneWeights,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> dict[int, SmoothScores]:
        """Return the scores of `arch` and of its truncations, by depth, from one forward pass.

        The result does not depend on which prefixes are cached.
        """
        network = build_inherited_network(trainer, arch, backbone, self._indices)
        start_depth, prefix = self._find_prefix(arch)
        batches = split_into_batches(trainer, self._indices)
        features_by_depth: dict[int, list[Tensor]] = defaultdict(list)
        states_by_depth: dict[int, list[Tensor]] = defaultdict(list)
        with torch.no_grad(), trainer.device_config.autocast():
            for number, batch in enumerate(batches):
                if prefix:
                    state = prefix.states[number]
                else:
                    images = network.normalize(to_network_input(trainer.pixels[batch]))
                    state = network.trunk.embed_images(images)
                for index in range(start_depth, arch.depth):
                    state, features = network.trunk.probe_layer(index, state)
                    if features is not None and index >= MIN_TRUNCATION_DEPTH:
                        features_by_depth[index].append(features)
                    if state[0].nbytes * len(self._indices) <= _MAX_ENTRY_BYTES:
                        states_by_depth[index + 1].append(state)
                features_by_depth[arch.depth].append(network.trunk.pool_features(state))
                on_progress((number + 1) / len(batches))

        scores_by_depth = dict(prefix.scores_by_depth) if prefix else {}
        for depth, depth_features in features_by_depth.items():
            scores_by_depth[depth] = _score_features(
                trainer, torch.cat(depth_features), self._indices
            )
        if not isinstance(arch.layout, OpaqueLayout):
            for depth, states in states_by_depth.items():
                shallower = {key: value for key, value in scores_by_depth.items() if key < depth}
                self._store_prefix(_get_prefix_key(arch, depth), _Prefix(states, shallower))
        return scores_by_depth

    def _find_prefix(self, arch: PretrainedArch) -> tuple[int, _Prefix | None]:
        """Return the longest cached prefix of `arch`, and its depth."""
        for depth in range(arch.depth, 0, -1):
            if prefix := self._prefixes.get(key := _get_prefix_key(arch, depth)):
                self._prefixes.move_to_end(key)
                return depth, prefix
        return 0, None

    def _store_prefix(self, key: Hashable, prefix: _Prefix) -> None:
        self._prefixes[key] = prefix
        while sum(entry.byte_count for entry in self._prefixes.values()) > _MAX_CACHE_BYTES:
            self._prefixes.popitem(last=False)


def probe_whole_network(
    trainer: Trainer, network: PretrainedClassifier, indices: Indices
) -> SmoothScores:
    """Score `network` alone. Unlike `Prober`, this uses several threads well, and keeps nothing."""
    features = torch.cat(list(iterate_features(trainer, network, indices)))
    return _score_features(trainer, features, indices)


def _score_features(trainer: Trainer, features: Tensor, indices: Indices) -> SmoothScores:
    classes, labels = torch.from_numpy(trainer.get_labels(indices)).unique(return_inverse=True)
    scores = RidgeProbe(features.float().cpu(), labels, len(classes)).predict_left_out()
    return compute_smooth_scores(labels.numpy(), scores.numpy(), trainer.metric)


def _get_prefix_key(arch: PretrainedArch, depth: int) -> PretrainedArch:
    is_pooled = arch.pool_index is not None and arch.pool_index < depth
    return replace(
        arch, edits=arch.edits[:depth], pool_index=arch.pool_index if is_pooled else None
    )
