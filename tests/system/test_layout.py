"""The lint's check of the layout can fail, in each of its ways."""

import subprocess
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / ".ci/check-layout"

PROJECT = """
cmake_minimum_required(VERSION 3.22)
project(sample C)
include_directories(${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE sources RELATIVE ${PROJECT_SOURCE_DIR} vmm/*.c)
add_library(all_code STATIC ${sources})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/maps)
foreach(program cordon-vmm guest-init)
    add_executable(${program} ${program}.c)
    target_link_libraries(${program} all_code)
    target_link_options(${program} PRIVATE LINKER:-Map=maps/${program}.map)
endforeach()
"""


def calling(name, *callees, includes=()):
    """A source file that defines `name`."""
    lines = [f'#include "{header}"' for header in includes]
    lines += [f"int {callee}(void);" for callee in callees]
    body = "".join(f" + {callee}()" for callee in callees)
    return "\n".join([*lines, f"int {name}(void) {{ return 0{body}; }}\n"])


SOUND = {
    "CMakeLists.txt": PROJECT,
    "cordon-vmm.c": calling("main", "board"),
    "guest-init.c": calling("main", "text"),
    "vmm/base/text.c": calling("text"),
    "vmm/monitor/board.c": calling("board", "text"),
    "vmm/host/cordon.h": "",
    "vmm/host/store/store.h": "",
    "vmm/host/store/store.c": calling("store", "text"),
    "vmm/front/cli/list.c": calling("list", "store", includes=["vmm/host/cordon.h"]),
}


@pytest.mark.parametrize(
    ("path", "source", "complaint"),
    [
        ("vmm/base/new.c", calling("new", "text"), None),
        ("vmm/base/new.c", calling("store"), "two files define one name"),
        ("vmm/base/new.c", calling("new", "store"), "folders depend on each other"),
        ("vmm/base/new.c", calling("new", includes=["vmm/host/store/store.h"]), "folders depend"),
        ("vmm/base/text.c", calling("text", "store"), "files call each other"),
        ("vmm/front/cli/new.c", calling("new", includes=["vmm/host/store/store.h"]), "around"),
        ("vmm/monitor/board.c", calling("board", "store"), "cordon-vmm holds vmm/host/store"),
        ("guest-init.c", calling("main", "board"), "guest-init holds vmm/monitor/board.c"),
    ],
    ids=["sound", "name", "call", "include", "files", "front", "monitor", "guest"],
)
def test_only_a_sound_layout_passes(tmp_path, path, source, complaint):
    for name, text in {**SOUND, path: source}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    build = tmp_path / "build"
    subprocess.run(["cmake", "-S", tmp_path, "-B", build, "-G", "Ninja"], check=True)
    subprocess.run(["ninja", "-C", build], check=True)
    done = subprocess.run([CHECK, build], capture_output=True, text=True, check=False)
    assert done.returncode == (1 if complaint else 0), done.stderr
    assert complaint in done.stderr if complaint else not done.stderr
