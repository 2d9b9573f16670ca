# Live tests on Debian's kernels, in QEMU. tests/vm/machines.txt and suites.txt say what runs.

.PHONY: test-vm

test-vm: test-packages
	@tests/vm/run.sh $(MACHINES)

# The kernel layer's test driver, without the sanitisers and their libraries.
$(BUILD)/tap_drive: tests/oracle/tap_drive.c $(filter-out %/cmd/main.o,$(OBJECTS))
	$(TARGET_CC) $(LANGUAGE) $(CFLAGS) -static -pthread -Wl,--gc-sections -o $@ $^
