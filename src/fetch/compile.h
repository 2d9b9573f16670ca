/* compile.h - the fetch-argument compiler: a spec's values at one site become a program.
 * compile.c opens with a worked example. */
#pragma once

#include "code/call_arguments.h"
#include "fetch/kernel_limits.h"
#include "site/site.h"

enum wanted_kind {
	WANTED_BY_NAME,  /* a field at every site, marked where it does not exist */
	WANTED_IF_THERE, /* a field only where it exists */
	/* For conditions, and only where they apply: see spec_text_key() and spec_constant_key().
	 */
	WANTED_AS_TEXT,
	WANTED_AS_CONSTANT,
	WANTED_AS_EQUALITY, /* see spec_equality_key(); it fails for any other comparison */
};

struct wanted {
	struct spec_value value;
	enum wanted_kind kind;
	bool is_hidden;             /* it serves the condition; these come last */
	const struct die *variable; /* if set, it stands in for `value` */
	/* It is wanted only at the sites where the earlier one at index `whole` does not compile.
	 */
	bool is_fallback;
	size_t whole;
	uint32_t most_text; /* of a string, the bytes that settle the condition; 0 is all */
};

struct wanted_list {
	struct wanted *at;
	size_t n, cap;
};

struct compile_request {
	const struct site *site;
	const struct body *body;
	const struct wanted_list *wanted;
	uint64_t vaddr; /* where the values are read; for a return, where its arguments are */
	bool is_return, has_lost_result, lacks_second_word;
	bool may_pause; /* values that the kernel cannot fetch stay plain; see pausing.h */
	const struct kernel_limits *limits; /* NULL is the usual ones */
	uint32_t string_size;
	struct module *types;
	const struct call_arguments *calls; /* for after(); or NULL */
};

struct outcome {
	enum value_status never;   /* why no hit here can give it, or VALUE_OK */
	const struct err *failure; /* why it does not exist here, or NULL */
};

struct compiled {
	struct program program;
	size_t n_shown;
	struct outcome *outcomes; /* one for each that was wanted */
	size_t n_missing_parts;
	uint64_t better_vaddr; /* see struct locator */
	bool is_plain;         /* the function is unoptimised */
	bool uses_guesses;
	struct strings left_out; /* "NAME (why)" for each variable that $params or $vars omits */
	bool was_shrunk; /* strings or structs were cut shorter than asked, to fit a record */
};

/* Never fails: what goes wrong with one value is in its outcome. */
struct compiled compile(const struct compile_request *request, struct arena *a);

/* The same graph without lowering, for a reader of live memory: the program has no fetches, and its
 * loads, registers and thread-locals are plain operations. Run it by finish_run(), with a
 * finish_input.reader. No record bounds it. */
struct compiled compile_plain(const struct compile_request *request, struct arena *a);
