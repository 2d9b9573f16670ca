/* Prints each symbol of standard input demangled, or as it is if it is refused. */
#include <stdio.h>
#include <stdlib.h>

#include "demangle/demangle.h"

int main(void)
{
	char *line = NULL;
	size_t capacity = 0;

	while (getline(&line, &capacity, stdin) > 0) {
		struct arena a = { 0 };
		struct demangled parts;

		line[strcspn(line, "\n")] = '\0';
		puts(demangle(line, &a, &parts) ? parts.full : line);
		arena_free(&a);
	}
	free(line);
	return 0;
}
