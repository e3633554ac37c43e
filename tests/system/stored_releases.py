"""Today's program on what an earlier release stored in tests/fixtures."""

from pathlib import Path

from fixture_files import unpack
from harness import BINARY, Cordon

# Records name their directories, so each command gets the fixture at its old place.
AT_OLD_PLACE = 'mount --bind "$0" /var/opt && cd /var/opt/project && exec "$@"'


def opened(release, directory):
    cordon = Cordon(directory)
    unpack(Path(__file__).parents[1] / "fixtures" / release, directory)
    cordon.command = ["unshare", "-Urm", "sh", "-c", AT_OLD_PLACE, directory, BINARY]
    cordon.environment |= {"HOME": "/var/opt/home", "CORDON_HOME": "/var/opt/state"}
    # `policy` and `serve` do without an emulated host that cannot start, and so are quick.
    cordon.environment["CORDON_ACCEL"] = "emulated"
    (cordon.home / "emulator").touch()
    return cordon
