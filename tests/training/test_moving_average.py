import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from evocell.training.moving_average import ExponentialMovingAverage


def test_moving_average_matches_torch_averaged_model():
    layer = torch.nn.Linear(3, 2)
    moving_average = ExponentialMovingAverage(layer, decay=0.1)
    reference = AveragedModel(layer, multi_avg_fn=get_ema_multi_avg_fn(0.1))
    for step in range(6):
        layer.weight.data.add_(step**2)
        moving_average.update_averages(step)
        reference.update_parameters(layer)
    moving_average.copy_to_network()
    torch.testing.assert_close(layer.weight, reference.module.weight)
