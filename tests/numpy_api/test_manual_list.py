"""The manual lists exactly the calls that are supported."""

from tests.numpy_api.manual import PAGE, supported_calls


def test_the_list_is_current():
    assert PAGE.read_text().endswith(supported_calls()), "Run `python -m tests.numpy_api.manual`."
