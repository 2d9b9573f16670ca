# One libFuzzer program holds every target, so the product is instrumented once.

FUZZ_SECONDS := 60
FUZZ_TARGETS :=
FUZZ_SOURCES := $(filter-out src/cmd/% src/view/python%,$(SOURCES)) $(wildcard tests/fuzz/*.c)
FUZZ_OBJECTS := $(FUZZ_SOURCES:%.c=$(BUILD)/fuzz/%.o)
# The check for pointer overflow objects to NULL + 0, which is the end of every empty list.
FUZZ_CC = clang $(LANGUAGE) $(WARNINGS) -O1 -gline-tables-only -fsanitize=address,undefined \
	-fno-sanitize=pointer-overflow -fno-sanitize-recover=all

.PHONY: fuzz fuzz-quick fuzz-programs

fuzz fuzz-quick: test-packages
	@$(MAKE) --no-print-directory -s -j$$(nproc) fuzz-programs
	@python3 -B tests/fuzz/run.py $(if $(filter fuzz,$@),$(FUZZ_SECONDS),quick) $(FUZZ_TARGETS)

fuzz-programs: $(BUILD)/vartap $(BUILD)/fuzz/fuzzer

$(BUILD)/fuzz/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) -fsanitize=fuzzer-no-link -MMD -c -o $@ $<

$(BUILD)/fuzz/libvartap.a: $(filter $(BUILD)/fuzz/src/%,$(FUZZ_OBJECTS))
	rm -f $@
	ar rcsT $@ $^

$(BUILD)/fuzz/fuzzer: $(filter $(BUILD)/fuzz/tests/%,$(FUZZ_OBJECTS)) $(BUILD)/fuzz/libvartap.a
	$(FUZZ_CC) -fsanitize=fuzzer -pthread -o $@ $^

-include $(wildcard $(FUZZ_OBJECTS:.o=.d))
