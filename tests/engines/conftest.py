import pytest

pytest.register_assert_rewrite("tests.engines.every_engine", "tests.engines.real_clients")
