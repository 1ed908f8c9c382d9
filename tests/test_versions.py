"""A library whose insides Feedline relies on is refused outside its declared versions."""

import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from feedline.versions import SUPPORTED, require


@pytest.mark.parametrize("library", sorted(SUPPORTED.keys() - {"pytorch_lightning"}))
def test_the_extras_declare_the_same_versions(library):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    declared = {name for extra in project["optional-dependencies"].values() for name in extra}
    assert "{}>={},<{}".format(library, *SUPPORTED[library]) in declared


@pytest.mark.parametrize("version", ["2.5.1", "2.7.0rc1", "2.10.0", "3.0.0"])
def test_another_version_is_refused(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "lightning", SimpleNamespace(__version__="2.6.0.post0"))
    require("lightning")
    sys.modules["lightning"].__version__ = version
    with pytest.raises(ImportError, match=f"{version}; run pip install 'lightning>=2.6,<2.7'"):
        require("lightning")
