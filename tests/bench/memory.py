"""What the host's /proc says about memory."""

import dataclasses
import re


def read_mebibytes(path, field):
    return int(re.search(rf"^{field}:\s*(\d+) kB", path.read_text(), re.MULTILINE)[1]) / 1024


@dataclasses.dataclass
class Mapping:
    is_guest_memory: bool
    mebibytes: dict


def mappings_of(process):
    """Guest RAM is the saved layers, over an unreserved mapping that is kept from huge pages."""
    entries = re.findall(r"(.*)\n((?:.*\n)*?)VmFlags:(.*)\n", (process / "smaps").read_text())
    for heading, fields, flags in entries:
        sizes = {name: int(size) / 1024 for name, size in re.findall(r"(\w+): +(\d+) kB", fields)}
        yield Mapping("/memory." in heading or {"nh", "nr"} <= set(flags.split()), sizes)
