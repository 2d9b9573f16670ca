/* btf.h - the types of a Linux kernel or of one of its modules, in the BPF Type Format. */
#pragma once

#include "base/arena.h"
#include "base/cursor.h"
#include "base/err.h"

#define BTF_MAX_BYTES (64 << 20)
#define BTF_MAX_TYPES (1 << 20)

/* The format fixes these numbers. */
enum btf_kind {
	BTF_VOID,
	BTF_INT,
	BTF_POINTER,
	BTF_ARRAY,
	BTF_STRUCT,
	BTF_UNION,
	BTF_ENUM,
	BTF_FORWARD,
	BTF_TYPEDEF,
	BTF_VOLATILE,
	BTF_CONST,
	BTF_RESTRICT,
	BTF_FUNCTION,
	BTF_PROTOTYPE,
	BTF_VARIABLE,
	BTF_SECTION,
	BTF_FLOAT,
	BTF_DECLARATION_TAG,
	BTF_TYPE_TAG,
	BTF_ENUM64,
	BTF_KIND_COUNT,
};

struct btf_type {
	enum btf_kind kind;
	bool flag;          /* its meaning depends on the kind */
	uint32_t name;      /* for btf_string() */
	uint32_t size;      /* or the number of the type that it refers to */
	uint32_t n_items;   /* members, enumerators or parameters */
	struct cursor rest; /* those, or what else its kind has */
};

/* A module's numbers for types and strings go on where the kernel's end. */
struct btf {
	const struct btf *base; /* or NULL */
	struct bytes types, strings;
	uint32_t first_type, first_string;
	struct {
		uint32_t *at;
		size_t n, cap;
	} starts; /* in `types` */
};

/* Borrows `file` and `base`. `name` is for messages. */
bool btf_parse(struct bytes file, const char *name, const struct btf *base, struct arena *a,
	       struct btf *out, struct err *e);

/* BTF_VOID if there is none of that number. */
struct btf_type btf_type(const struct btf *btf, uint32_t number);

/* "" if there is none at that offset. */
const char *btf_string(const struct btf *btf, uint32_t offset);
