# make        build/vartap, static
# make demo   trace a small program
# make test   every test; TESTS='unit/glob live/trace' picks some
# make lint   formatting, static analysis and warnings as errors

VERSION := 0.1.0
BUILD := build

MUSL := $(shell command -v musl-gcc)
TARGET_CC := $(if $(MUSL),musl-gcc,cc)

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
	$(if $(MUSL),,@echo "musl-gcc was not found (Debian: musl-tools); linking statically with cc")
	$(TARGET_CC) -static -pthread -Wl,--gc-sections,--build-id $(LDFLAGS) -o $@ $(OBJECTS)

$(BUILD)/obj/%.o: src/%.c
	@mkdir -p $(@D)
	$(TARGET_CC) $(LANGUAGE) $(WARNINGS) $(CFLAGS) -ffunction-sections -fdata-sections \
		-ffile-prefix-map=$(CURDIR)=. -MMD -c -o $@ $<

demo: $(BUILD)/vartap
	cc -g -O2 -o $(BUILD)/shop fixtures/shop.c
	$(BUILD)/vartap trace 'charge units order->customer order->state order->price' \
		'charge%return units $$retval' -- $(BUILD)/shop

clean:
	rm -rf $(BUILD)

# Each file adds the targets of one job: tests, lint, generated sources, packaging.
include $(sort $(wildcard .make/*.mk))

-include $(wildcard $(BUILD)/*/*/*.d)
