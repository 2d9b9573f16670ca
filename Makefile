# make             build/vartap, static; V=1 shows the commands, and WERROR=-Werror stops at a warning
# make ARCH=arm64  build/arm64/vartap, cross-built
# make demo        trace a small program
# make install     the binary, a man page and bash completion; takes PREFIX and DESTDIR
# make dist        a tarball, a .deb and their checksums, in build/dist
# make test        every test on this kernel; TESTS='unit/base live/trace' picks suites, and
#                  ONLY=json the tests whose names hold that text
# make test-vm     live tests on other kernels, in QEMU; takes MACHINES=6.1-arm64, SUITES and ONLY
# make lint        formatting, static analysis and warnings as errors
# make format      reformat the C and C++ files
# make fuzz        every fuzz target; takes FUZZ_SECONDS and FUZZ_TARGETS
# make bench       vartap beside perf and bpftrace; BENCH='start hit' picks from tests/bench/run.py

VERSION := 0.1.0

.PHONY: all demo clean install uninstall dist host-vartap test test-packages test-programs test-vm \
	lint lint-all lint-style format fuzz fuzz-quick fuzz-programs bench
.DELETE_ON_ERROR:

# ---- Settings ----

# Architectures have Debian's names.
HOST_ARCH := $(patsubst x86_64,amd64,$(patsubst aarch64,arm64,$(shell uname -m)))
ARCH := $(HOST_ARCH)
CPU_amd64 := x86_64
CPU_arm64 := aarch64

ifeq ($(CPU_$(ARCH)),)
$(error vartap runs on amd64 and arm64, not on $(ARCH))
else ifeq ($(ARCH),$(HOST_ARCH))
BUILD := build
TARGET_CC := $(if $(shell command -v musl-gcc),musl-gcc,cc)
TOOLCHAIN := $(BUILD)/libc-$(if $(findstring musl,$(TARGET_CC)),musl,system)
else
BUILD := build/$(ARCH)
CROSS := $(CPU_$(ARCH))-linux-gnu-
TOOLCHAIN := $(BUILD)/specs
TARGET_CC := $(CROSS)gcc -specs=$(TOOLCHAIN)
endif

WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wundef -Wstrict-prototypes \
	-Wmissing-prototypes -Wwrite-strings -Wpointer-arith -Wno-missing-field-initializers
LANGUAGE := -std=c11 -D_GNU_SOURCE -DVARTAP_VERSION='"$(VERSION)"' -Isrc -I$(BUILD)/gen
# The stripped binary is to stay under 2 MB. Nothing unwinds it at run time, and a debugger has
# .debug_frame.
CFLAGS := -O2 -g -fno-asynchronous-unwind-tables -fno-unwind-tables
STATIC := -static -pthread -Wl,--gc-sections,--build-id

Q := $(if $(V),,@)
SILENT := $(V)$(findstring s,$(firstword -$(MAKEFLAGS)))
ON_ALL_CORES = --no-print-directory -j$$(nproc)

# $(call step,VERB) opens a recipe: it prints the short line, and makes the target's folder.
step = $(if $(SILENT),,$(info $(1) $@))@mkdir -p $(@D)

# ---- The product ----

SOURCES := $(sort $(wildcard src/*/*.c))
OBJECTS := $(SOURCES:src/%.c=$(BUILD)/obj/%.o)
EMBEDDED := $(addprefix $(BUILD)/gen/,docs.inc completion.inc python_driver.inc)

all: $(BUILD)/vartap

# These stages run once for each command, not for each hit or entry.
$(foreach stage,cmd spec plan,$(BUILD)/obj/$(stage)/%.o): CFLAGS += -Os

$(BUILD)/vartap: $(OBJECTS)
	$(call step,LINK)
	$(Q)$(TARGET_CC) $(STATIC) $(LDFLAGS) -o $@ $(OBJECTS)

$(BUILD)/obj/%.o: src/%.c $(TOOLCHAIN) | $(EMBEDDED)
	$(call step,CC  )
	$(Q)$(TARGET_CC) $(LANGUAGE) $(WARNINGS) $(WERROR) $(CFLAGS) -ffunction-sections \
		-fdata-sections -ffile-prefix-map=$(CURDIR)=. -MMD -MP -c -o $@ $<

# Objects of two C libraries must not be mixed, so installing musl rebuilds them all.
$(BUILD)/libc-musl $(BUILD)/libc-system:
	@mkdir -p $(@D)
	@rm -f $(BUILD)/libc-*
	@: >$@

$(BUILD)/specs:
	$(Q)tests/cross-specs.sh $(ARCH) $(CPU_$(ARCH)) $(BUILD)

demo:
	-@echo musl-tools | tests/install-packages.sh -
	@$(MAKE) $(ON_ALL_CORES) all
	cc -g -O2 -o $(BUILD)/shop fixtures/demo/shop.c
	$(BUILD)/vartap trace 'charge units order->customer order->state order->price' \
		'charge%return units $$retval' -- $(BUILD)/shop

clean:
	rm -rf $(BUILD)

# ---- Files that travel in the binary, as C initialisers ----

CONTRIBUTOR_PAGES := docs/internals.md docs/contributing.md
MANUAL := $(filter-out $(CONTRIBUTOR_PAGES),$(sort $(wildcard docs/*.md)))
as_characters = od -An -v -to1 $(1) | sed "s/ *\([0-7][0-7]*\)/'\\\\\1',/g"

# The folder is a prerequisite so that a page that was removed goes away.
$(BUILD)/gen/docs.inc: $(MANUAL) docs
	$(call step,GEN )
	$(Q)for page in $(MANUAL); do \
		echo "{ \"$$(basename $$page .md)\", (const char[]){"; \
		$(call as_characters,$$page); \
		echo '0 } },'; \
	done >$@

$(BUILD)/gen/completion.inc: src/cmd/completion.bash
	$(call step,GEN )
	$(Q){ $(call as_characters,$<); echo 0; } >$@

$(BUILD)/gen/python_driver.inc: src/view/python_driver.py
	$(call step,GEN )
	$(Q)od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' >$@

# ---- Installing and packaging: the same commit and toolchain give the same bytes ----

PREFIX := /usr/local
SHARE := $(BUILD)/share
DIST := build/dist
DIST_NAME := vartap-$(VERSION)-linux-$(ARCH)
DIST_WORK := $(BUILD)/packing
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 946684800)

SHIPPED := $(BUILD)/vartap $(SHARE)/vartap.1 $(SHARE)/vartap.bash
INSTALLED := bin/vartap share/man/man1/vartap.1 share/bash-completion/completions/vartap

define install_into
	install -D -m 755 $(BUILD)/vartap "$(1)/bin/vartap"
	install -D -m 644 $(SHARE)/vartap.1 "$(1)/share/man/man1/vartap.1"
	install -D -m 644 $(SHARE)/vartap.bash "$(1)/share/bash-completion/completions/vartap"
endef

install: $(SHIPPED)
	$(call install_into,$(DESTDIR)$(PREFIX))

uninstall:
	rm -f $(patsubst %,"$(DESTDIR)$(PREFIX)/%",$(INSTALLED))

dist: $(SHIPPED)
	rm -rf $(DIST_WORK)
	$(call install_into,$(DIST_WORK)/$(DIST_NAME))
	$(CROSS)strip $(DIST_WORK)/$(DIST_NAME)/bin/vartap
	SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) \
		.ci/pack.sh $(DIST_WORK)/$(DIST_NAME) $(VERSION) $(ARCH) $(DIST)

# These are the same for every architecture, and only a binary for this machine can print them.
HOST_VARTAP := $(if $(CROSS),build,$(BUILD))/vartap

$(SHARE)/vartap.1 $(SHARE)/vartap.bash: $(if $(CROSS),host-vartap,$(HOST_VARTAP))
	$(call step,GEN )
	$(Q)$(HOST_VARTAP) help $(if $(filter %.1,$@),--man,--bash) >$@

host-vartap:
	@$(MAKE) --no-print-directory ARCH=$(HOST_ARCH) all

# ---- Tests: unit tests and the suites' tools link with a sanitised copy of the product ----

SANITIZE := -Og -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
SAN_CC = cc $(LANGUAGE) $(WARNINGS) $(SANITIZE) -MMD -MP
SAN_OBJECTS := $(filter-out %/cmd/main.o,$(SOURCES:src/%.c=$(BUILD)/san/%.o))
SAN_LIBRARY := $(BUILD)/san/libvartap.a
TEST_HELPERS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/lib/*.c))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*_test.c))
TEST_TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/lib/tools/*.c))

test: test-packages
	@$(MAKE) $(ON_ALL_CORES) -s test-programs
	@tests/run.sh $(TESTS)

test-vm: test-packages
	@tests/vm/run.sh $(MACHINES)

test-packages:
	@tests/install-packages.sh

test-programs: $(BUILD)/vartap $(UNIT_TESTS) $(TEST_TOOLS)

$(BUILD)/san/%.o: src/%.c | $(EMBEDDED)
	$(call step,CC  )
	$(Q)$(SAN_CC) -c -o $@ $<

$(TEST_HELPERS): $(BUILD)/%.o: %.c
	$(call step,CC  )
	$(Q)$(SAN_CC) -c -o $@ $<

$(SAN_LIBRARY): $(SAN_OBJECTS)

$(UNIT_TESTS): $(TEST_HELPERS)

$(UNIT_TESTS) $(TEST_TOOLS): $(BUILD)/%: %.c $(SAN_LIBRARY)
	$(call step,LINK)
	$(Q)$(SAN_CC) -Itests/lib -pthread -o $@ $< $(filter %.o,$^) $(SAN_LIBRARY) $(LDFLAGS) -lm

# For virtual machines, which lack the sanitisers' libraries.
$(BUILD)/tap_drive: tests/lib/tools/tap_drive.c $(filter-out %/cmd/main.o,$(OBJECTS))
	$(call step,LINK)
	$(Q)$(TARGET_CC) $(LANGUAGE) $(CFLAGS) $(STATIC) -o $@ $^

$(BUILD)/%.a:
	$(call step,AR  )
	@rm -f $@
	$(Q)ar rcsT $@ $^

bench: $(BUILD)/vartap
	@tests/install-packages.sh tests/bench/packages.txt
	@python3 -B tests/bench/run.py $(BENCH)

# ---- Fuzzing: one libFuzzer program holds every target, so the product is instrumented once ----

FUZZ_SECONDS := 60
FUZZ_TARGETS :=
FUZZ_SOURCES := $(filter-out src/cmd/% src/view/python%,$(SOURCES)) $(wildcard tests/fuzz/*.c)
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(BUILD)/fuzz/%.o)
# The check for pointer overflow objects to NULL + 0, which is the end of every empty list.
FUZZ_CC = clang $(LANGUAGE) $(WARNINGS) -O1 -gline-tables-only -fsanitize=address,undefined \
	-fno-sanitize=pointer-overflow -fno-sanitize-recover=all

fuzz fuzz-quick: test-packages
	@$(MAKE) $(ON_ALL_CORES) -s fuzz-programs
	@python3 -B tests/fuzz/run.py $(if $(filter fuzz,$@),$(FUZZ_SECONDS),quick) $(FUZZ_TARGETS)

fuzz-programs: $(BUILD)/vartap $(BUILD)/fuzz/fuzzer

$(BUILD)/fuzz/%.o: %.c | $(EMBEDDED)
	$(call step,CC  )
	$(Q)$(FUZZ_CC) -fsanitize=fuzzer-no-link -MMD -MP -c -o $@ $<

$(BUILD)/fuzz/libvartap.a: $(filter $(BUILD)/fuzz/src/%,$(FUZZ_OBJECTS))

$(BUILD)/fuzz/fuzzer: $(filter $(BUILD)/fuzz/tests/%,$(FUZZ_OBJECTS)) $(BUILD)/fuzz/libvartap.a
	$(call step,LINK)
	$(Q)$(FUZZ_CC) -fsanitize=fuzzer -pthread -o $@ $^

# ---- Lint: a stamp for each file lets the slow analysis run in parallel, on what changed ----

find_files = $(sort $(shell find $(wildcard $(1)) -type f \( $(2) \)))
LINT_C := $(call find_files,src tests fixtures,-name '*.c' -o -name '*.cc')
LINT_HEADERS := $(call find_files,src tests fixtures,-name '*.h')
LINT_SHELL := .ci/run $(call find_files,src tests .ci,-name '*.sh' -o -name '*.bash')
LINT_PYTHON := $(call find_files,src tests,-name '*.py')

# The analyser's default budget for a function is ten times larger, which CI has no time for.
TIDY_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=20000
tidy = clang-tidy --quiet $< -- $(1) >$@.log 2>&1 || { cat $@.log; false; }

lint: test-packages
	@$(MAKE) $(ON_ALL_CORES) -s -k lint-all

lint-all: lint-style $(LINT_C:%=$(BUILD)/lint/%.ok)

lint-style:
	clang-format --dry-run -Werror $(LINT_C) $(LINT_HEADERS)
	shellcheck -x $(LINT_SHELL)
	flake8 $(LINT_PYTHON)
	mypy --strict --cache-dir $(BUILD)/mypy $(filter src/%,$(LINT_PYTHON))
	tests/check-layers.sh

$(BUILD)/lint/fixtures/%.ok: fixtures/% .clang-tidy
	$(call step,LINT)
	$(Q)$(call tidy,-D_GNU_SOURCE $(TIDY_BUDGET) $(if $(filter %.cc,$<),-std=c++20 -Wno-deprecated-volatile))
	@touch $@

$(BUILD)/lint/%.c.ok: %.c .clang-tidy $(LINT_HEADERS) | $(EMBEDDED)
	$(call step,LINT)
	$(Q)$(TARGET_CC) $(LANGUAGE) -Itests/lib $(WARNINGS) -Werror -fsyntax-only $<
	$(Q)$(call tidy,$(LANGUAGE) -Itests/lib $(TIDY_BUDGET))
	@touch $@

format:
	clang-format -i $(LINT_C) $(LINT_HEADERS)

# ---- The headers that each file included when it was last compiled ----

COMPILED := $(OBJECTS) $(SAN_OBJECTS) $(FUZZ_OBJECTS) $(TEST_HELPERS) $(UNIT_TESTS) $(TEST_TOOLS)
-include $(wildcard $(addsuffix .d,$(basename $(COMPILED))))
