# A stamp per file lets the slow analysis run in parallel, and only on what changed.

find_files = $(sort $(shell find $(1) -type f \( $(2) \)))
LINT_C := $(call find_files,src tests fixtures,-name '*.c')
LINT_CXX := $(call find_files,fixtures,-name '*.cc')
LINT_HEADERS := $(call find_files,src tests fixtures,-name '*.h')
LINT_SHELL := .ci/run $(call find_files,src tests .make,-name '*.sh' -o -name '*.bash')
LINT_PYTHON := $(call find_files,src tests,-name '*.py')
SHIPPED_PYTHON := $(filter src/%,$(LINT_PYTHON))

# The analyser's default budget for a function is ten times larger, which CI has no time for.
TIDY_BUDGET := -Xclang -analyzer-config -Xclang max-nodes=20000

.PHONY: lint lint-all lint-style format

lint: test-packages
	@$(MAKE) --no-print-directory -s -k -j$$(nproc) lint-all

lint-all: lint-style $(patsubst %,$(BUILD)/lint/%.ok,$(LINT_C) $(LINT_CXX))

lint-style:
	clang-format --dry-run -Werror $(LINT_C) $(LINT_CXX) $(LINT_HEADERS)
	shellcheck -x $(LINT_SHELL)
	$(if $(LINT_PYTHON),flake8 $(LINT_PYTHON))
	$(if $(SHIPPED_PYTHON),mypy --strict --cache-dir $(BUILD)/mypy $(SHIPPED_PYTHON))
	tests/check-layers.sh

$(BUILD)/lint/fixtures/%.ok: fixtures/% .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- -D_GNU_SOURCE $(if $(filter %.cc,$<),-std=c++17) >$@.log 2>&1 || \
		{ cat $@.log; false; }
	@touch $@

$(BUILD)/lint/%.c.ok: %.c .clang-tidy $(LINT_HEADERS)
	@mkdir -p $(@D)
	$(TARGET_CC) $(LANGUAGE) $(WARNINGS) -Werror -O2 -S -o /dev/null $<
	clang-tidy --quiet $< -- $(LANGUAGE) $(TIDY_BUDGET) >$@.log 2>&1 || { cat $@.log; false; }
	@touch $@

format:
	clang-format -i $(LINT_C) $(LINT_CXX) $(LINT_HEADERS)
