"""Named groups of settings that reproduce published experiments."""

from typing import Any

type Presets = dict[str, dict[str, Any]]

# The experiments of the NSGA-ViT thesis; see docs/nsga-vit.md.
_THESIS_SEARCH = {
    "space": "thesis",
    "strategy": "nsga2",
    "recipe": "thesis",
    "size": 32,
    "metric": "accuracy",
    "population": 40,
    "generations": 50,
    "crossover": 0.9,
    "mutation": 0.02,
    "eta": 3,
    "valid_share": 0.5,
    "network": "3@256",
    "trial_epochs": 20,
    "finalists": 1,
    "final_network": "6@512",
    "final_epochs": 200,
}
# CATE-DNGO-LS (Yan et al., 2021); see docs/cate.md.
_CATE_STRATEGY = {"strategy": "dngo-ls", "encoding": "cate", "initial": 16, "batch": 5}

SEARCH_PRESETS: Presets = {
    "thesis-cold": {**_THESIS_SEARCH, "start": "cold", "combiner": "concat"},
    "thesis-warm": {**_THESIS_SEARCH, "start": "warm", "combiner": "add"},
    "cate": {**_CATE_STRATEGY, "start": "cold"},
}
BENCH_PRESETS: Presets = {"cate": _CATE_STRATEGY}
PRETRAIN_PRESETS: Presets = {
    "cate": {
        "encoding": "cate",
        "layers": 12,
        "width": 64,
        "heads": 8,
        "ffn": 128,
        "dropout": 0.1,
        "cross_layers": 24,
        "cross_ffn": 256,
        "batch_size": 1024,
        "learning_rate": 1e-3,
        "epochs": 10,
    }
}
