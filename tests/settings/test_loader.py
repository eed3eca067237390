import pytest

from evocell.core.errors import SettingWarning, UsageError
from evocell.settings.schema import BenchSettings, PretrainSettings, SearchSettings, TrainSettings

pytestmark = pytest.mark.filterwarnings("error::evocell.SettingWarning")


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        pytest.param("generations", 50, id="preset overrides default"),
        pytest.param("population", 8, id="file overrides preset"),
        pytest.param("seed", 2, id="option overrides file"),
        pytest.param("trials", 7, id="None overrides nothing"),
    ],
)
def test_sources_apply_in_order_of_precedence(load_toml, key, expected):
    text = 'preset = "thesis-warm"\npopulation = 8\nseed = 1\ntrials = 7'
    assert getattr(load_toml(text, seed=2, trials=None), key) == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"populaton": 8}, "did you mean 'population'"),
        ({"patience": 30}, "'patience' was renamed; use 'worker_timeout'"),
        ({"population": 1}, "'population' must be greater than or equal to 2, got 1"),
        ({"population": 2.5}, "'population' must be a valid integer, got 2.5"),
        ({"trials": True}, "'trials' takes a value, not a boolean"),
        ({"time": "5x"}, "'time': '5x' is not a duration"),
        ({"start": "hot"}, "no start 'hot'"),
        ({"strategy": "random", "crossover": 2}, "'crossover' must be less than or equal to 1"),
    ],
)
def test_invalid_option_raises_with_its_key(options, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        SearchSettings.load(None, options)


@pytest.mark.parametrize(
    ("schema", "options", "ignored", "expected_reason"),
    [
        (TrainSettings, {}, {"max_macs": "5M"}, "applies only to search"),
        (SearchSettings, {}, {"epochs": 3}, "applies only to train and pretrain"),
        (SearchSettings, {"strategy": "random"}, {"crossover": 0.5}, "'random' does not use"),
        (SearchSettings, {"strategy": "random"}, {"population": 8}, "'random' does not use"),
        (SearchSettings, {"workers": 0}, {"worker_timeout": 5}, "no worker processes"),
        (BenchSettings, {"strategy": "gp"}, {"generations": 3}, "'gp' does not use"),
        (PretrainSettings, {"encoding": "dvae"}, {"layers": 6}, "'dvae' does not use"),
        (PretrainSettings, {}, {"latent": 8}, "'cate' does not use"),
    ],
)
def test_inapplicable_setting_is_ignored_with_a_warning(schema, options, ignored, expected_reason):
    (key,) = ignored
    with pytest.warns(SettingWarning, match=f"'{key}' is ignored: .*{expected_reason}"):
        settings = schema.load(None, options | ignored)
    assert settings == schema.load(None, options)


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        (SearchSettings, {"strategy": "nsga2", "crossover": 0.5}),
        (SearchSettings, {"strategy": "random", "generations": 3, "population": 8}),
        (SearchSettings, {"strategy": "nsga2", "initial": 8}),
        (SearchSettings, {"preset": "thesis-warm", "strategy": "random"}),
        (SearchSettings, {"epochs": None}),
        (PretrainSettings, {"preset": "cate", "encoding": "dvae"}),
    ],
)
def test_used_preset_and_unset_values_do_not_warn(schema, options, recwarn):
    schema.load(None, options)
    assert recwarn.list == []


def test_keep_unused_preserves_parameters_for_a_custom_strategy():
    assert BenchSettings.load(None, {"generations": 3}, keep_unused=True).generations == 3


def test_warning_is_attributed_to_the_caller():
    with pytest.warns(SettingWarning) as caught:
        TrainSettings.load(None, {"trials": 3})
    assert [warning.filename for warning in caught] == [__file__]
