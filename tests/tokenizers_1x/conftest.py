"""These tests run in an environment with tokenizers 1.x, which transformers does not accept yet."""

import pytest


class _VersionCheckedModule(pytest.Module):
    def collect(self):
        pytest.importorskip("tokenizers", minversion="1")
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    return _VersionCheckedModule.from_parent(parent, path=module_path)
