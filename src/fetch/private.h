/* private.h - what the parts of the expression resolver share. Other files use expression.h. */
#pragma once

#include "fetch/arithmetic.h"
#include "fetch/classes.h"
#include "fetch/expression.h"

static inline struct builder *builder_of(const struct resolver *r)
{
	return r->hit.evaluator.builder;
}

static inline const struct site *site_of(const struct resolver *r)
{
	return r->hit.site;
}

/* When the memory behind an operand is read. It must outlast the resolving of other operands. */
struct moment {
	struct locator *locator;
	bool at_entry;
};

/* expression.c */
struct object resolver_untyped(struct place place);
void resolver_read_at_entry(struct resolver *r, bool at_entry);
void resolver_read_at_site(struct resolver *r);
struct moment resolver_moment_of(const struct resolver *r);
void resolver_go_back_to(struct resolver *r, struct moment moment);
struct object resolver_carry_to_return(struct resolver *r, struct object parameter);
struct calculator resolver_calculator_of(const struct resolver *r);
struct object resolver_object_of(struct resolver *r, struct number x);
struct object resolver_word_object(struct resolver *r, struct ctype type, node word);
bool resolver_is_byte_array_symbol(struct object object);
struct object resolver_decayed(struct resolver *r, struct object object);
bool resolver_find_constant(struct resolver *r, const char *name, const struct vtype *beside,
			    bool takes_function, struct object *out);
bool resolve_integer(struct resolver *r, const struct expr *expr, const struct expr *outer,
		     node *word, struct err *e);

/* expression_names.c */
struct object resolver_dereference(struct resolver *r, struct object pointer);
bool resolve_name(struct resolver *r, const char *name, struct object *out, struct err *e);
bool resolve_go_global(struct resolver *r, const char *name, struct object *out, struct err *e);
const struct expr *resolver_with_import_path(struct resolver *r, const struct expr *whole,
					     const struct expr *part);
bool resolve_argument(struct resolver *r, const struct expr *expr, struct object *out,
		      struct err *e);
bool resolve_result(struct resolver *r, struct object *out, struct err *e);
bool resolve_kernel_form(struct resolver *r, const struct expr *expr, struct object *out,
			 struct err *e);

/* expression_parts.c */
struct object resolver_without_reference(struct resolver *r, struct object object);
struct object resolver_part_of(struct resolver *r, struct object whole,
			       const struct class_path *path);
bool resolver_fail_ambiguous(struct resolver *r, struct ctype type, const char *name,
			     const struct class_path *first, struct err *e);
bool resolver_advise_on_content(struct resolver *r, const char *text, struct ctype type,
				struct err *e);
bool resolver_wrong_type(struct resolver *r, const struct expr *expr, struct ctype type,
			 const char *wanted, struct err *e);
struct object resolver_unwrapped(struct resolver *r, struct object object, bool opens_optional);
bool resolver_is_rust(const struct resolver *r);
bool resolver_find_variant(struct resolver *r, struct object whole, const char *name,
			   struct suggest *near, struct object *out);
bool resolve_member(struct resolver *r, const struct expr *expr, struct object *out, struct err *e);
bool resolve_element(struct resolver *r, const struct expr *expr, struct object *out,
		     struct err *e);
bool resolve_range(struct resolver *r, const struct expr *expr, struct object *out, struct err *e);
bool resolve_list(struct resolver *r, const struct expr *expr, struct object *out, struct err *e);
bool resolve_length(struct resolver *r, const struct expr *expr, struct object *out, struct err *e);
