# Live tests on Debian's kernels, in QEMU. tests/vm/machines.txt and suites.txt say what runs.

.PHONY: test-vm

test-vm: test-packages
	@tests/vm/run.sh $(MACHINES)
