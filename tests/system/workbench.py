"""The image in which tests run Node.js, npm and podman. Its user is root, as in node:22."""

import contextlib
import shutil
import tarfile
from pathlib import Path

from clients import PACKAGES

WORKBENCH = Path(__file__).parents[2] / "build/tests/workbench.tar"


@contextlib.contextmanager
def imported_workbench(cordon, name, scratch):
    assert WORKBENCH.exists(), "the workbench is not built; run make test-soak"
    archive = shutil.copy(WORKBENCH, scratch)
    with tarfile.open(archive, "a") as root:
        root.add(PACKAGES / "npm", "usr/local/lib/node_modules/npm")
        link = tarfile.TarInfo("usr/local/bin/npm")
        link.type, link.linkname = tarfile.SYMTYPE, "../lib/node_modules/npm/bin/npm-cli.js"
        root.addfile(link)
    cordon("image", "import", archive, name)
    Path(archive).unlink()
    yield name
    cordon("image", "rm", name)
