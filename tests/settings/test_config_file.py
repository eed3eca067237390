import pytest

from evocell.core.errors import UsageError
from evocell.settings.schema import SearchSettings

CONFIG = '# Größe\nmax_macs = "5M"\nflip = false\nstrategy = "random"\n'


@pytest.mark.parametrize(
    ("text", "file_encoding"),
    [
        pytest.param(CONFIG, "utf-16", id="utf-16"),
        pytest.param(CONFIG, "cp1252", id="non-utf-8 comment"),
        pytest.param(CONFIG.replace("\n", "\r"), "utf-8-sig", id="bom and cr"),
        pytest.param(CONFIG.replace("\n", "\r\n\r\n"), "utf-8-sig", id="bom and crlf"),
        pytest.param(CONFIG.replace(" =", "\N{NO-BREAK SPACE}="), "utf-8", id="no-break spaces"),
        pytest.param(
            '"Max MACs" = 5e6\n--no-flip = true\nSTRATEGY = " Random "', "utf-8", id="spellings"
        ),
    ],
)
def test_equivalent_files_give_the_same_settings(load_toml, text, file_encoding):
    expected = SearchSettings(max_macs=5_000_000, flip=False, strategy="random")
    assert load_toml(text, file_encoding) == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (r'teacher = "D:\new\teacher.onnx"', "single quotes"),
        (r'teacher = "C:\Users\me.onnx"', "single quotes"),
        ("time = “5m”", "curly quotes"),
        ("time = 5m", "line 1"),
        ("flip = True", "lowercase"),
        ("seed = 1\nmutation = 0,5", "line 2.*decimal point"),
        ("```toml\nseed = 1\n```", "code fences"),
        ("[search]\nseed = 1", "top level"),
        ("seed = 1\nseed = 2", "once"),
        ("seed = 1\nSeed = 2", "twice"),
        ("flip = true\nno_flip = true", "twice"),
    ],
)
def test_malformed_file_raises_with_a_specific_hint(load_toml, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        load_toml(text)


def test_decodes_value_in_a_windows_code_page(load_toml):
    assert load_toml('label = "espèce"', "cp1252").label == "espèce"
