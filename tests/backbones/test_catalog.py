import pytest
import timm

from evocell.backbones.catalog import CURATED_BACKBONES


@pytest.mark.parametrize("name", CURATED_BACKBONES)
def test_entry_matches_timm_configuration(name):
    entry, config = CURATED_BACKBONES[name], timm.get_pretrained_cfg(name)
    assert (entry.mean, entry.std, entry.license) == (config.mean, config.std, config.license)
    assert config.hf_hub_id == f"timm/{name}"
