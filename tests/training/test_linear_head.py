import torch
from torch.nn import functional as F

from evocell.training.linear_head import LinearHead, fit_logistic_head


def test_prior_keeps_the_accuracy_that_a_small_sample_would_lose():
    generator = torch.Generator().manual_seed(0)
    centers = 0.5 * torch.randn(5, 64, generator=generator)
    labels = torch.arange(1000) % 5
    features = centers[labels] + torch.randn(1000, 64, generator=generator)
    bayes_head = LinearHead(centers, -centers.square().sum(dim=1) / 2)

    def compute_loss(prior):
        head = fit_logistic_head(features[:10], labels[:10], class_count=5, prior=prior)
        return F.cross_entropy(head.compute_logits(features), labels)

    bayes_loss = F.cross_entropy(bayes_head.compute_logits(features), labels)
    assert compute_loss(bayes_head) < bayes_loss + 0.05
    assert compute_loss(None) > bayes_loss + 0.3
