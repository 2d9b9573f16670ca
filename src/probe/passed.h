/* passed.h - an argument that gcc dropped from a clone, as the clone's callers describe it. */
#pragma once

#include "dwarf/module.h"
#include "probe/evaluate.h"

/* Reads registers as they are at the entry of `function`, so the builder must be set for that.
 * The return address picks the call; one that does not describe the argument gives no value. */
node passed_argument(const struct evaluator *callee, struct module *m, const struct die *function,
		     const struct die *parameter);
