"""Fills a folder with links to those of this Python's packages that some requirements call for.

With that folder on its path, another environment has what pip would have installed there, in a
second where PyTorch or Ray would take minutes.

Usage: lend_packages.py SITE_PACKAGES FOLDER REQUIREMENT...
SITE_PACKAGES is the other environment's. What it has, Fusee included, is read there and not lent.
"""

import sys
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement


def find(requirement: Requirement, site_packages: str) -> Distribution:
    candidates = Distribution.discover(name=requirement.name, path=[site_packages, *sys.path])
    found = next(iter(candidates), None)
    assert found, f"{requirement} is not installed"
    assert requirement.specifier.contains(found.version, prereleases=True), requirement
    return found


def closure(requirements: list[Requirement], site_packages: str) -> list[Distribution]:
    found: dict[tuple[str, str], Distribution] = {}
    waiting = list(requirements)
    while waiting:
        requirement = waiting.pop()
        package = find(requirement, site_packages)
        for extra in ("", *requirement.extras):
            if (package.name, extra) not in found:
                found[package.name, extra] = package
                needs = map(Requirement, package.requires or [])
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return list(found.values())


def main(site_packages: str, folder: str, *words: str) -> None:
    requirements = [Requirement(word) for word in words]
    for requirement in requirements:
        declared = find(requirement, site_packages).metadata.get_all("Provides-Extra", [])
        assert requirement.extras <= set(declared), f"{requirement} has only the extras {declared}"
    Path(folder).mkdir()
    for package in closure(requirements, site_packages):
        home = Path(str(package.locate_file("")))
        names = {file.parts[0] for file in package.files or []} - {"..", "__pycache__"}
        for name in names:
            link = Path(folder, name)
            if not home.samefile(site_packages) and not link.exists():
                link.symlink_to(home / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
