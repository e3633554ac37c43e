"""The lint's check of one-way includes can fail."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check-includes"


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("vmm/cli/a.c", '"vmm/base/b.h"', None),
        ("vmm/cli/a.c", '"vmm/cli/b.h"', None),
        ("vmm/base/a.h", '"vmm/cli/b.h"', "vmm/cli is not below vmm/base"),
        ("vmm/base/a.h", "<vmm/cli/b.h>", "vmm/cli is not below vmm/base"),
        ("vmm/mcp/a.c", '"vmm/service/b.h"', "vmm/service is not below vmm/mcp"),
        ("vmm/base/a.c", '"../cli/b.h"', "../cli/b.h is in no layer"),
        ("vmm/new/a.c", "<stdio.h>", "vmm/new is in no layer"),
    ],
)
def test_only_includes_that_point_down_pass(tmp_path, source, header, complaint):
    for folder in (Path(source).parent, "devices", "guest-init", "images"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / source).write_text(f"#include {header}\n")
    done = subprocess.run([CHECK, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == (1 if complaint else 0), done.stderr
    assert done.stderr.startswith(f"{source}:1: {complaint}") if complaint else not done.stderr
