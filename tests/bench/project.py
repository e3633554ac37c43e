"""Makes the workspace for the file workloads, and says what each workload must leave behind.

workspace/project/      what the workloads use: repository/, modules.tar, program/ and large
workspace/project.tar   the same, for the guest that works on its own disk
workspace/tools/        workloads.sh and a C compiler, which each guest copies into its memory
"""

import io
import os
import random
import shutil
import subprocess
import sysconfig
import tarfile
from pathlib import Path

TRACKED_FILES = 20_000
PACKAGES = 25
FILES_PER_PACKAGE = 20
SOURCES = 20
HEADERS = 10
LARGE_MEBIBYTES = 64
LONG_AGO = 1_600_000_000
SYSTEM_LIBRARIES = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
MAKEFILE = f"""\
TOOLS := /dev/shm/tools
program: $(patsubst %.c,%.o,$(wildcard *.c))
\t$(TOOLS)/tcc -nostdlib -o $@ $(TOOLS)/crt1.o $^ {SYSTEM_LIBRARIES}/libc.so.6
%.o: %.c $(wildcard include/*.h)
\t$(TOOLS)/tcc -nostdinc -Iinclude -c -o $@ $<
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (LONG_AGO, LONG_AGO))


def run(*command, directory):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        command, cwd=directory, env=environment, stdout=subprocess.PIPE, timeout=300, check=True
    )
    return done.stdout.decode()


def tracked_path(number):
    return f"part{number // 500}/unit{number // 25}/file{number}.txt"


def create_repository(directory, count):
    paths = list(map(tracked_path, range(count)))
    for path in paths:
        write(directory / path, f"{path}\n")
    run("git", "init", "--quiet", "--template=", directory=directory)
    # Contenders see other inode numbers and owners, and would each have to rewrite the index.
    settings = {"core.checkStat": "minimal", "core.trustctime": "false", "gc.auto": "0"}
    for setting in (settings | {"user.name": "Bench", "user.email": "bench@localhost"}).items():
        run("git", "config", *setting, directory=directory)
    for step in (["add", "."], ["commit", "-qm", "Start"], ["repack", "-adq"]):
        run("git", *step, directory=directory)
    write(directory / paths[-1], "changed\n")
    write((directory / paths[0]).with_name("new"), "untracked\n")
    return f"M {paths[-1]} ?? part0/unit0/new"


def create_modules(path, packages):
    """Mostly small files, a few to a directory, as in packages from npm."""
    generator = random.Random(1)
    folders = ["", "lib/", "lib/internal/", "dist/"]
    total = 0
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for package in range(packages):
            for number in range(FILES_PER_PACKAGE):
                folder = folders[number * len(folders) // FILES_PER_PACKAGE]
                member = tarfile.TarInfo(f"node_modules/package{package}/{folder}{number}.js")
                member.size = int(generator.lognormvariate(7.5, 1.2))
                member.mtime = LONG_AGO
                archive.addfile(member, io.BytesIO(generator.randbytes(member.size)))
                total += member.size
    return f"{packages * FILES_PER_PACKAGE} {total}"


def create_program(directory, sources):
    write(directory / "Makefile", MAKEFILE)
    for header in range(HEADERS):
        lines = (f"int declared_{header}_{n}(int, const char *);\n" for n in range(100))
        write(directory / f"include/{header}.h", "".join(lines))
    includes = "".join(f'#include "{header}.h"\n' for header in range(HEADERS))
    for source in range(sources):
        lines = (f"int add_{source}_{n}(int x) {{ return x + {n}; }}\n" for n in range(100))
        write(directory / f"{source}.c", includes + "".join(lines))
    declarations = "".join(f"int add_{source}_99(int);\n" for source in range(sources))
    total = " + ".join(f"add_{source}_99(1)" for source in range(sources))
    main = f'int printf(const char *, ...);\nint main(void) {{ printf("%d\\n", {total}); }}\n'
    write(directory / "main.c", declarations + main)
    return str(100 * sources)


def create(workspace, plan):
    """Returns, for each workload, its title and what its check in workloads.sh must print."""
    project, tools = workspace / "project", workspace / "tools"
    tools.mkdir()
    script = Path(__file__).with_name("workloads.sh")
    for path in (script, "/usr/bin/tcc", SYSTEM_LIBRARIES / "crt1.o"):
        shutil.copy(path, tools)
    tracked, packages = plan.size(TRACKED_FILES), plan.size(PACKAGES)
    sources, mebibytes = plan.size(SOURCES), plan.size(LARGE_MEBIBYTES)
    status = create_repository(project / "repository", tracked)
    modules = create_modules(project / "modules.tar", packages)
    output = create_program(project / "program", sources)
    (project / "large").write_bytes(random.Random(2).randbytes(mebibytes << 20))
    checksum = run("md5sum", "large", directory=project).split()[0] + " -"
    run("tar", "-cf", "project.tar", "project", directory=workspace)
    return {
        "status": (f"git status, {tracked:,} files", status),
        "unpack": (f"unpack {packages * FILES_PER_PACKAGE:,} files", modules),
        "build": (f"build {sources + 1} C files", output),
        "write": (f"write and fsync {mebibytes} MiB", checksum),
        "read": (f"read {mebibytes} MiB, uncached", f"{mebibytes}+0 {checksum}"),
        "reread": (f"read {mebibytes} MiB, cached", f"{mebibytes}+0"),
    }
