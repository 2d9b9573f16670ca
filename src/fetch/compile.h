/* compile.h - the fetch-argument compiler: a spec's values at one site become a value plan. */
#pragma once

#include "code/body.h"
#include "fetch/kernel_limits.h"
#include "site/site.h"

enum wanted_kind {
	WANTED_BY_NAME,  /* a field at every site, marked where it does not exist */
	WANTED_IF_THERE, /* a field only where it exists */
};

struct wanted {
	struct spec_value value;
	enum wanted_kind kind;
	bool is_hidden;             /* it serves the condition; these come last */
	const struct die *variable; /* if set, it stands in for `value` */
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
	const struct kernel_limits *limits; /* NULL is the usual ones */
	uint32_t string_size;
	struct module *types;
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
	bool is_plain;
	bool was_shrunk; /* strings or structs were cut shorter than asked, to fit a record */
};

/* Never fails: what goes wrong with one value is in its outcome. */
struct compiled compile(const struct compile_request *request, struct arena *a);
