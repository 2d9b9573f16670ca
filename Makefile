# make             build/vartap, static
# make ARCH=arm64  build/arm64/vartap, cross-built
# make demo        trace a small program
# make install     the binary, a man page and bash completion; takes PREFIX and DESTDIR
# make dist        a tarball, a .deb and their checksums, in build/dist
# make test        every test on this kernel; TESTS='unit/glob live/trace' picks some
# make test-vm     live tests on other kernels, in QEMU; MACHINES=6.1-arm64 picks one
# make lint        formatting, static analysis and warnings as errors

VERSION := 0.1.0

# Architectures have Debian's names.
HOST_ARCH := $(patsubst x86_64,amd64,$(patsubst aarch64,arm64,$(shell uname -m)))
ARCH := $(HOST_ARCH)
CPU_amd64 := x86_64
CPU_arm64 := aarch64
HOST_VARTAP := build/vartap

ifeq ($(CPU_$(ARCH)),)
$(error vartap runs on amd64 and arm64, not on $(ARCH))
else ifeq ($(ARCH),$(HOST_ARCH))
BUILD := build
TARGET_CC := $(if $(shell command -v musl-gcc),musl-gcc,cc)
else
BUILD := build/$(ARCH)
CROSS := $(CPU_$(ARCH))-linux-gnu-
SPECS := $(BUILD)/specs
TARGET_CC := $(CROSS)gcc -specs=$(SPECS)
endif

WARNINGS := -Wall -Wextra -Wshadow -Wvla -Wformat=2 -Wundef -Wstrict-prototypes \
	-Wmissing-prototypes -Wwrite-strings -Wpointer-arith -Wno-missing-field-initializers
LANGUAGE := -std=c11 -D_GNU_SOURCE -DVARTAP_VERSION='"$(VERSION)"' -Isrc -I$(BUILD)/gen
CFLAGS := -O2 -g
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

SOURCES := $(sort $(wildcard src/*/*.c))
OBJECTS := $(SOURCES:src/%.c=$(BUILD)/obj/%.o)

.PHONY: all demo clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/vartap

$(BUILD)/vartap: $(OBJECTS)
	$(if $(filter cc,$(TARGET_CC)),@echo "musl-gcc was not found (Debian: musl-tools); using cc")
	$(TARGET_CC) -static -pthread -Wl,--gc-sections,--build-id $(LDFLAGS) -o $@ $(OBJECTS)

$(BUILD)/obj/%.o: src/%.c $(SPECS)
	@mkdir -p $(@D)
	$(TARGET_CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -ffunction-sections -fdata-sections \
		-ffile-prefix-map=$(CURDIR)=. -MMD -MP -c -o $@ $<

$(BUILD)/specs:
	@.make/cross-specs.sh $(ARCH) $(CPU_$(ARCH)) $(BUILD)

demo: $(BUILD)/vartap
	cc -g -O2 -o $(BUILD)/shop fixtures/shop.c
	$(BUILD)/vartap trace 'charge units order->customer order->state order->price' \
		'charge%return units $$retval' -- $(BUILD)/shop

clean:
	rm -rf $(BUILD)

# Each file adds the targets of one job: tests, lint, generated sources, packaging.
include $(sort $(wildcard .make/*.mk))

-include $(wildcard $(BUILD)/*/*/*.d)
