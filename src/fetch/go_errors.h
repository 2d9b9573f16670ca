/* go_errors.h - the text of the errors of Go's standard library, as their Error() would give it. */
#pragma once

#include "dwarf/module.h"
#include "fetch/go_types.h"

struct go_error_text {
	struct module *module;
	uint32_t offset, size; /* of the string in the value */
	bool follows_wrapped;  /* else the text is cut where a wrapped error's would start */
};

/* Adds the steps that write the text. Gives a node that is 0 where the error's type is not known.
 */
node go_errors_write(struct builder *b, const struct go_interface *error,
		     struct go_error_text text);
