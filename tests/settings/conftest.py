import pytest

from evocell.settings.schema import SearchSettings


@pytest.fixture
def load_toml(tmp_path):
    """Write `text` to a TOML file, and load it as search settings together with `options`."""

    def load_settings(text, file_encoding="utf-8", **options):
        config_path = tmp_path / "settings.toml"
        config_path.write_bytes(text.encode(file_encoding))
        return SearchSettings.load(config_path, options)

    return load_settings
