# Installing and packaging. The same commit and toolchain give the same bytes.

PREFIX := /usr/local
SHARE := $(BUILD)/share
DIST := build/dist
DIST_NAME := vartap-$(VERSION)-linux-$(ARCH)
DIST_WORK := $(BUILD)/packing
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 946684800)

.PHONY: install uninstall dist host-vartap

# These are the same for every architecture, and only a binary for this machine can print them.
$(SHARE)/vartap.1: $(if $(CROSS),host-vartap,$(BUILD)/vartap)
	@mkdir -p $(@D)
	$(HOST_VARTAP) help --man >$@

$(SHARE)/vartap.bash: $(if $(CROSS),host-vartap,$(BUILD)/vartap)
	@mkdir -p $(@D)
	$(HOST_VARTAP) help --bash >$@

host-vartap:
	@$(MAKE) --no-print-directory ARCH=$(HOST_ARCH) all

INSTALLED := bin/vartap share/man/man1/vartap.1 share/bash-completion/completions/vartap
SHIPPED := $(BUILD)/vartap $(SHARE)/vartap.1 $(SHARE)/vartap.bash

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
		.make/pack.sh $(DIST_WORK)/$(DIST_NAME) $(VERSION) $(ARCH) $(DIST)
