/* fuzz.h - the fuzz targets. Each takes any bytes, and aborts if a decoder breaks a promise. */
#pragma once

#include <stdlib.h>

#include "plan/plan.h"

#define DEMAND(condition) ((condition) ? (void)0 : abort())

/* `a` is freed after each input. */
typedef void fuzz_target(struct bytes input, struct arena *a);

fuzz_target fuzz_inflate, fuzz_zstd, fuzz_xz, fuzz_demangle, fuzz_insn;
fuzz_target fuzz_elf, fuzz_dwarf, fuzz_sites, fuzz_go_table, fuzz_btf;
fuzz_target fuzz_spec, fuzz_plan, fuzz_format, fuzz_perfdata;

/* Heap copies with no room to spare, so that the sanitiser sees a read past the end. */
char *fuzz_text(struct bytes input);
uint8_t *fuzz_bytes(size_t size, struct bytes pattern);

/* Reads a string, or NULL, to its end. */
void fuzz_touch(const char *text);

/* Prints each plan's fetches, and finishes and prints its values from a record of `noise`. */
void fuzz_run_plans(const struct plan_list *plans, struct bytes noise, struct arena *a);
