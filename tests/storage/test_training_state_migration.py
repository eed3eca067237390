import pytest
import torch

from evocell.storage.migrations import (
    migrate_training_state,
    resolve_positional_state,
)
from evocell.training.checkpointing import get_checkpoint_progress

MUON_NAMES = [f"network.body.cells.{index}.conv.weight" for index in range(3)]
ADAMW_NAMES = [f"network.body.cells.{index}.norm.bias" for index in range(3)]
KERNELS = torch.arange(2 * 24.0).view(2, 2, 3, 2, 2)


def make_v1_state():
    """Return the state of three cells, of which the middle one never had a gradient."""
    return {
        "counts": torch.tensor([9, 288, 0.25, 1.5], dtype=torch.float64),
        **{f"weights.{name}": torch.zeros(2, 3, 2, 2) for name in MUON_NAMES},
        "average.1": torch.ones(2),
        "optimiser.0.0.velocity": KERNELS.permute(0, 1, 3, 4, 2).flatten(2),
        "optimiser.1.0.exp_avg": torch.zeros(2),
        "optimiser.1.2.exp_avg": torch.ones(2),
    }


def upgrade_state(state):
    return resolve_positional_state(
        migrate_training_state(state),
        optimizer_parameter_names=[MUON_NAMES, ADAMW_NAMES],
        averaged_names=["mean", "deviation"],
    )


@pytest.mark.parametrize(
    ("old_key", "new_key"),
    [
        ("curve", "learning_curve"),
        ("loss", "loss_sum"),
        ("queue", "index_queue"),
        ("random", "rng.global"),
        ("random.cuda", "rng.data.cuda"),
        ("weights.network.head.bias", "model.network.head.bias"),
        ("weights.heads.maps.bias", "model.heads.feature_maps.bias"),
    ],
)
def test_migration_renames_key(old_key, new_key):
    assert migrate_training_state({old_key: "value"}) == {new_key: "value"}


def test_progress_is_readable_before_positions_are_resolved():
    assert get_checkpoint_progress(migrate_training_state(make_v1_state())) == (0.25, 1.5)


def test_positional_entries_get_names_of_used_parameters():
    state = upgrade_state(make_v1_state())
    torch.testing.assert_close(
        {key: value for key, value in state.items() if key.startswith(("optimi", "ema", "aver"))},
        {
            "ema.deviation": torch.ones(2),
            f"optimizer.{MUON_NAMES[0]}.momentum_buffer": KERNELS[0],
            f"optimizer.{MUON_NAMES[2]}.momentum_buffer": KERNELS[1],
            f"optimizer.{ADAMW_NAMES[0]}.exp_avg": torch.zeros(2),
            f"optimizer.{ADAMW_NAMES[2]}.exp_avg": torch.ones(2),
        },
    )


def test_muon_stack_is_dropped_if_its_parameters_are_ambiguous():
    state = upgrade_state(make_v1_state() | {"optimiser.1.1.exp_avg": torch.zeros(2)})
    assert not [key for key in state if key.endswith("momentum_buffer")]


def test_version_2_state_is_unchanged():
    state = upgrade_state(make_v1_state())
    torch.testing.assert_close(upgrade_state(state), state)
