# Unit tests and the oracle tests' dump tools link with a sanitised copy of the product.

SAN_OBJECTS := $(filter-out %/cmd/main.o,$(SOURCES:src/%.c=$(BUILD)/san/%.o))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/*_test.c))
ORACLE_TOOLS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/oracle/*.c))
SAN_CC = cc $(LANGUAGE) $(WARNINGS) $(SANITIZE) -MMD -MP

.PHONY: test test-packages test-programs

test: test-packages
	@$(MAKE) --no-print-directory -s -j$$(nproc) test-programs
	@tests/run.sh $(TESTS)

test-packages:
	@tests/install-packages.sh

test-programs: $(BUILD)/vartap $(UNIT_TESTS) $(ORACLE_TOOLS)

$(BUILD)/san/%.o: src/%.c
	@mkdir -p $(@D)
	$(SAN_CC) -c -o $@ $<

$(BUILD)/san/libvartap.a: $(SAN_OBJECTS)
	rm -f $@
	ar rcsT $@ $^

$(BUILD)/tests/unit/check.o: tests/unit/check.c
	@mkdir -p $(@D)
	$(SAN_CC) -c -o $@ $<

$(BUILD)/tests/unit/%: tests/unit/%.c $(BUILD)/tests/unit/check.o $(BUILD)/san/libvartap.a
	$(SAN_CC) -pthread -o $@ $(filter %.c %.o %.a,$^) $(LDFLAGS) -lm

$(BUILD)/tests/oracle/%: tests/oracle/%.c $(BUILD)/san/libvartap.a
	@mkdir -p $(@D)
	$(SAN_CC) -pthread -o $@ $(filter %.c %.a,$^) $(LDFLAGS)
