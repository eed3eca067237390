import pytest

from evocell.core.errors import SettingWarning, UsageError
from evocell.settings.presets import SEARCH_PRESETS
from evocell.settings.schema import SearchSettings

pytestmark = pytest.mark.filterwarnings("error::evocell.SettingWarning")


def make_stored_settings(**options):
    return SearchSettings.load(None, options).dump_with_absolute_paths()


@pytest.mark.parametrize(("key", "expected"), [("crossover", 0.9), ("mutation", 0.02), ("eta", 3)])
def test_thesis_preset_has_the_published_strategy_parameters(key, expected):
    settings = SearchSettings.load(None, {"preset": "thesis-warm"})
    assert getattr(settings.get_strategy_parameters(), key) == expected


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("learning_rate", 1e-4),
        ("batch_size", 128),
        ("muon_learning_rate", None),
        ("weight_decay", 0),
        ("dropout", 0),
        ("label_smoothing", 0),
    ],
)
def test_thesis_preset_has_the_published_recipe(field, expected):
    recipe = SearchSettings.load(None, {"preset": "thesis-warm"}).get_recipe(100)
    assert getattr(recipe, field) == expected


def test_setting_overrides_the_recipe():
    assert SearchSettings.load(None, {"batch_size": 7}).get_recipe(100).batch_size == 7


@pytest.mark.parametrize(
    ("options", "expected_space"),
    [
        ({}, "auto"),
        ({"network": "1@16"}, "thesis"),
        ({"combiner": "concat"}, "thesis"),
        ({"space": "darts", "final_network": "5@8"}, "darts"),
    ],
)
def test_space_defaults_to_one_that_accepts_the_settings(options, expected_space):
    assert SearchSettings.load(None, options).space == expected_space


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"space": "hybrid", "network": "1@16"}, "'network' does not apply to space"),
        ({"space": "darts", "combiner": "add"}, "'combiner' does not apply to space"),
        ({"final_network": "2@16", "max_macs": "5M"}, "max_macs cannot be enforced"),
        ({"workers": 0, "ray": "local"}, "cannot use ray"),
    ],
)
def test_conflicting_settings_are_rejected(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        SearchSettings.load(None, options)


def test_stored_encoder_directory_is_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "encoder").mkdir()
    stored = make_stored_settings(encoding="encoder+cost")
    assert stored["encoding"] == f"{tmp_path / 'encoder'}+cost"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strategy": "random"},
        {"space": "darts"},
        *({"preset": name} for name in SEARCH_PRESETS),
    ],
    ids=str,
)
def test_resume_restores_stored_settings_without_warnings(options):
    stored = make_stored_settings(**options)
    assert SearchSettings.load_for_resume(stored, {}).model_dump() == stored


@pytest.mark.parametrize(
    ("key", "expected"), [("trials", 3), ("time", None), ("workers", None), ("device", "cpu")]
)
def test_resume_replaces_the_whole_budget_and_resets_workers(key, expected):
    stored = make_stored_settings(time="1m", workers=2, device="cpu")
    assert getattr(SearchSettings.load_for_resume(stored, {"trials": 3}), key) == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"seed": 4}, "'seed' cannot change on resume"),
        ({"worker": 2}, "did you mean 'workers'"),
        ({"patience": 30}, "use 'worker_timeout'"),
    ],
)
def test_resume_rejects_fixed_and_unknown_settings(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        SearchSettings.load_for_resume(make_stored_settings(), options)


def test_resume_warns_of_a_setting_of_another_command():
    with pytest.warns(SettingWarning, match="'epochs' is ignored"):
        SearchSettings.load_for_resume(make_stored_settings(), {"epochs": 3})


def test_resume_without_workers_does_not_warn_of_a_stored_timeout():
    stored = make_stored_settings(worker_timeout=5)
    assert SearchSettings.load_for_resume(stored, {"workers": 0}).worker_timeout == 5
