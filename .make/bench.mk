# vartap beside perf and bpftrace. BENCH='start hit' picks some; tests/bench/run.py lists them.

.PHONY: bench

bench: $(BUILD)/vartap
	@tests/install-packages.sh tests/bench/packages.txt
	@python3 -B tests/bench/run.py $(BENCH)
