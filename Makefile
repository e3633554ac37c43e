# make          build Cordon, its guest kernel, its images and the emulated host
# make run      run CMD='a shell command line', or a shell, in a sandbox
# make test     test-unit, then test-system
# make test-soak   the long system tests, which `make test` leaves out
# make package     build/cordon_VERSION_ARCH.deb
# make install     what `make` built, into PREFIX (/usr/local), under DESTDIR
# make bench | lint | format | clean
#
# Each target first installs the Debian packages that it lacks (.ci/packages); PACKAGES=manual
# leaves that to you. Progress goes to standard error, so `make run` prints only CMD's output.

PREFIX := /usr/local
RESOURCES := build/lib/cordon
# Debian's pytest is installed for Debian's interpreter, which may not be the first on PATH.
PYTHON := /usr/bin/python3
PYTEST := $(PYTHON) -m pytest -n 2 --dist loadfile
need = $(if $(filter manual,$(PACKAGES)),:,.ci/install-packages $(1))

# CMD is for the guest's shell, so make must not expand it, not even to export it.
unexport CMD
MAKEOVERRIDES :=

.PHONY: all programs kernel images emulator run test test-unit test-system test-soak
.PHONY: package install clients bench lint format clean build-packages test-packages
.NOTPARALLEL:
.SILENT:

all: programs kernel images emulator

build-packages:
	$(call need,build)

test-packages:
	$(call need,build test package)

build/build.ninja: | build-packages
	cmake -S . -B build -G Ninja >&2

build/sanitized/build.ninja: | test-packages
	cmake -S . -B build/sanitized -G Ninja -DCORDON_SANITIZE=ON >&2

programs: build/build.ninja
	ninja -C build >&2

kernel: build-packages
	kernel-config/build.sh $(RESOURCES)/vmlinux </dev/null >&2

images: build-packages
	images/builtin/build.sh tiny $(RESOURCES)/images/tiny.erofs </dev/null >&2
	images/builtin/build.sh base $(RESOURCES)/images/base.erofs </dev/null >&2

emulator: programs
	vmm/emulator/build-host.sh $(RESOURCES)/emulator </dev/null >&2

run: export GUEST_COMMAND := $(value CMD)
run: all
	if [ -n "$$GUEST_COMMAND" ]; then set -- bash -c "$$GUEST_COMMAND"; \
	elif [ -t 0 ] && [ -t 1 ]; then set -- bash; \
	else set -- bash -c 'echo "Hello from $$(whoami) in a sandbox on $$(uname -sr)"'; fi; \
	if [ -z "$$CORDON_ACCEL" ] && ! build/cordon doctor --accel kvm >/dev/null 2>&1; then \
	    echo "run: KVM is not usable (build/cordon doctor says why); using --accel emulated" >&2; \
	    exec build/cordon run --accel emulated -- "$$@"; \
	fi; \
	exec build/cordon run -- "$$@"

test: test-unit test-system

test-unit: build/sanitized/build.ninja
	ninja -C build/sanitized
	ctest --test-dir build/sanitized --parallel "$$(nproc)" --output-on-failure --no-tests=error

clients: test-packages
	.ci/install-clients

test-system: clients all
	$(PYTEST) -m "not soak" tests/system

test-soak: clients all
	$(PYTEST) -m soak tests/system

package: all
	$(call need,package)
	cd build && cpack >&2

# It has no prerequisite, so that `sudo make install` builds nothing as root.
install:
	cmake --install build --prefix "$(PREFIX)" >&2

bench: all
	$(call need,bench)
	$(PYTHON) tests/bench/bench.py

# Sources are globbed, so both trees are configured afresh to learn of new files.
lint:
	$(call need,build lint)
	cmake -S . -B build -G Ninja >/dev/null
	cmake -S . -B build/sanitized -G Ninja -DCORDON_SANITIZE=ON >/dev/null
	.ci/lint

format:
	$(call need,lint)
	.ci/lint --format

# The kernel and images stay in the build cache, from which the next build copies them.
clean:
	rm -rf build
