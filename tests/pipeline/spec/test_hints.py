import pytest

from opverify.pipeline.core.errors import InvalidInput
from opverify.pipeline.spec.data import DataSpec
from opverify.pipeline.spec.hints import data_text, read_data


def test_a_mapping_means_what_it_does_in_a_suite():
    assert read_data("{integers: [010, 020]}") == {"integers": [10, 20]}
    assert read_data("{choice: [no, 1e-5, 1:30]}") == {"choice": ["no", 1e-5, "1:30"]}
    assert read_data("{file: 1.10}") == {"file": "1.10"}


@pytest.mark.parametrize(
    "data",
    [{"uniform": (1e-9, 2)}, {"normal": (0, 1e-5), "special": (float("inf"), 0)}, {"choice": ("no", "1", "1e-30", 1)}],
    ids=str,
)
def test_data_survives_being_written_as_a_hint(data):
    assert DataSpec(**read_data(data_text(DataSpec(**data)))) == DataSpec(**data)


def test_pictures_take_their_settings_after_the_path():
    images = read_data("images:a,b:c/d, scale=1/4,mean=[1, 2, 3],channels=bgr")["images"]
    assert images == {"path": "a,b:c/d", "scale": 0.25, "mean": [1, 2, 3], "channels": "bgr"}


def test_a_repeated_key_and_aliases_past_the_limit_are_refused():
    with pytest.raises(InvalidInput, match="repeated"):
        read_data("{uniform: [0, 1], uniform: [5, 6]}")
    doubling = ", ".join(f"&n{level + 1} [*n{level}, *n{level}]" for level in range(30))
    with pytest.raises(InvalidInput, match="past the limit"):
        read_data(f"{{constant: [&n0 1, {doubling}]}}")
