import tomllib

from support.cli import ROOT

SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_the_package_list_is_complete():
    found = {
        ".".join([package, *path.parent.relative_to(ROOT / folder).parts])
        for package, folder in SETUPTOOLS["package-dir"].items()
        if package
        for path in (ROOT / folder).rglob("*.py")
    }
    assert found == set(SETUPTOOLS["packages"])
