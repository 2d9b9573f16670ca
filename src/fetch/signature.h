/* signature.h - how one C or C++ function takes its arguments and gives its result. */
#pragma once

#include "fetch/passing.h"
#include "fetch/variable.h"

enum signature_trust {
	TRUST_NONE, /* the optimiser may have changed the convention, or it is another language's */
	TRUST_USED, /* callers pass what the function uses, and may leave out the rest */
	TRUST_ALL,
};

/* How the debug info at the entry stands to the convention. */
enum signature_verdict {
	VERDICT_SILENT,
	VERDICT_AGREES,
	VERDICT_DISAGREES,
};

struct signature_parameter {
	struct die die;
	struct passing passing;
	enum signature_verdict verdict;
	/* Something other than this parameter's own debug info shows that `passing` is right. */
	bool is_confirmed;
};

struct signature {
	enum signature_trust trust;
	bool is_ms_abi, is_llvm;
	bool is_foreign; /* it has a convention that vartap does not know */
	struct passing result;
	struct signature_parameter *at;
	size_t n, cap;
};

/* Of the out-of-line function around the locator's site. Kept in the locator. */
const struct signature *signature_of(struct locator *l);

/* NULL if `variable` is none of its parameters. */
const struct signature_parameter *signature_find(const struct signature *s,
						 const struct die *variable);

/* Where a value that is passed so is at the function's entry, or at its return if in registers. */
struct place signature_place(struct builder *b, const struct passing *passing);
