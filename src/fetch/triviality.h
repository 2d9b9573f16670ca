/* triviality.h - whether a C++ class may be passed in registers. One that the Itanium ABI calls
 * "non-trivial for the purposes of calls" is passed and returned by its address instead. */
#pragma once

#include "fetch/ctype.h"

enum triviality {
	TRIVIAL,
	/* It has a constructor such as X(const X &, int). That is a copy constructor if the further
	 * parameters have default values, which debug info does not record. Nor does it record
	 * which of several constrained constructors or destructors a class has. */
	TRIVIAL_IN_DOUBT,
	NOT_TRIVIAL,
};

enum triviality triviality_of(struct ctype type);
