/* expression_parts.c - the parts of an object: its members, elements and ranges, and its length. */
#include "fetch/classes.h"
#include "fetch/collection.h"
#include "fetch/containers.h"
#include "fetch/convention_go.h"
#include "fetch/cxx_types.h"
#include "fetch/go_types.h"
#include "fetch/hashes.h"
#include "fetch/lookup.h"
#include "fetch/private.h"

#define MAX_WRAPPERS 8
#define MAX_OFFERED_TYPES 200

struct object resolver_without_reference(struct resolver *r, struct object object)
{
	return ctype_kind(object.type) == CTYPE_REFERENCE ? resolver_dereference(r, object)
							  : object;
}

struct object resolver_part_of(struct resolver *r, struct object whole,
			       const struct class_path *path)
{
	struct builder *b = builder_of(r);

	for (size_t i = 0; i < path->n; i++) {
		node index = whole.variant_index ? *whole.variant_index : PROGRAM_NONE;
		struct place place =
			cxx_types_member(b, whole.type, whole.place, &path->steps[i], &index);

		whole = (struct object){ .type = ctype_from_die(path->steps[i].type),
					 .place = place,
					 .variant_index =
						 arena_copy(b->arena, &index, sizeof(index)),
					 .bit_size = path->steps[i].bit_size };
	}
	return whole;
}

bool resolver_fail_ambiguous(struct resolver *r, struct ctype type, const char *name,
			     const struct class_path *first, struct err *e)
{
	const char *colon = strrchr(name, ':');

	err_set(e, ERR_NOT_FOUND, "'%s' is ambiguous in %s: several of its base classes have it",
		name, ctype_name(type, builder_of(r)->arena));
	return err_remedy(e, "name the base that you mean, as in %s::%s", first->steps[0].name,
			  colon ? colon + 1 : name);
}

/* For a type that is shown by its content, where "take a member" would lead nowhere. */
bool resolver_advise_on_content(struct resolver *r, const char *text, struct ctype type,
				struct err *e)
{
	struct builder *b = builder_of(r);
	const char *remedy = content_advice(b, type, text);

	if (remedy)
		err_format_remedy(e, "%s", remedy);
	return remedy;
}

bool resolver_wrong_type(struct resolver *r, const struct expr *expr, struct ctype type,
			 const char *wanted, struct err *e)
{
	err_set(e, ERR_NOT_FOUND, "'%s' is %s, not %s", expr->text,
		ctype_name(type, builder_of(r)->arena), wanted);
	if (resolver_advise_on_content(r, expr->text, type, e))
		return false;
	if (ctype_kind(type) == CTYPE_STRUCT)
		return err_remedy(e, "take one of its members; '%s' alone shows them", expr->text);
	return err_remedy(e, "a cast gives it another type: ((struct NAME *)%s)->MEMBER",
			  expr->text);
}

static void offer_members(const struct die *type, struct suggest *near, unsigned *budget,
			  struct arena *a)
{
	struct type_member_list members = { 0 };

	if (!*budget)
		return;
	--*budget;
	types_members(type, a, &members);
	for (size_t i = 0; i < members.n; i++) {
		if (members.at[i].name && !members.at[i].is_base)
			suggest_offer(near, members.at[i].name);
		else
			offer_members(&members.at[i].type, near, budget, a);
	}
}

static struct object object_of_part(struct shape_part part)
{
	return (struct object){ .type = part.type, .place = part.place };
}

/* An atomic is its value, and a smart pointer its pointer. With `opens_optional`, an optional is
 * its value too, which is missing while it is empty. */
struct object resolver_unwrapped(struct resolver *r, struct object object, bool opens_optional)
{
	struct content c;

	for (unsigned i = 0; i < MAX_WRAPPERS && !object.range &&
			     content_open(builder_of(r), object.type, object.place, &c);
	     i++) {
		if (c.kind != CONTENT_WRAPPER && c.kind != CONTENT_POINTER &&
		    c.kind != CONTENT_OWNER && !(c.kind == CONTENT_OPTIONAL && opens_optional))
			break;
		object = object_of_part(content_part(builder_of(r), &c, 0));
	}
	return object;
}

struct object resolve_content(struct resolver *r, struct object object)
{
	struct content c;

	for (unsigned i = 0; i < MAX_WRAPPERS && !object.range; i++) {
		object = resolver_without_reference(r, object);
		if (!content_open(builder_of(r), object.type, object.place, &c) ||
		    (c.kind != CONTENT_WRAPPER && c.kind != CONTENT_OWNER &&
		     c.kind != CONTENT_OPTIONAL))
			break;
		object = object_of_part(content_part(builder_of(r), &c, 0));
		if (c.kind == CONTENT_OWNER)
			object = resolver_dereference(r, object);
	}
	return object;
}

bool resolver_is_rust(const struct resolver *r)
{
	return site_of(r)->scopes.n && site_of(r)->scopes.at[0].unit->language == DW_LANG_Rust;
}

/* What `*` and `->` lead to. False if the object is no pointer. */
static bool follow(struct resolver *r, struct object pointer, struct object *out)
{
	struct content c;

	pointer = resolver_unwrapped(r, pointer, false);
	if (content_open(builder_of(r), pointer.type, pointer.place, &c) &&
	    c.kind == CONTENT_OPTIONAL) {
		*out = object_of_part(content_part(builder_of(r), &c, 0));
		return true;
	}
	if (ctype_kind(pointer.type) != CTYPE_POINTER)
		return false;
	*out = resolver_dereference(r, pointer);
	return true;
}

static bool has_variants(struct ctype type)
{
	return ctype_kind(type) == CTYPE_STRUCT && types_has_variants(&type.die);
}

bool resolver_find_variant(struct resolver *r, struct object whole, const char *name,
			   struct suggest *near, struct object *out)
{
	struct shape_part part;

	if (!has_variants(whole.type) ||
	    !layout_variant(builder_of(r), whole.type, whole.place, name, near, r->kept, &part))
		return false;
	*out = (struct object){ .type = part.type, .place = part.place };
	return true;
}

/* One that the type declares or is shown with. `path` is for an ambiguous one. */
static enum class_match find_member(struct resolver *r, struct object whole, const char *name,
				    struct suggest *near, struct class_path *path,
				    struct object *out)
{
	struct builder *b = builder_of(r);
	enum class_match match = CLASS_NO_MATCH;
	struct shape_part part;

	if (ctype_kind(whole.type) == CTYPE_STRUCT) {
		match = classes_find_member(&whole.type.die, name, b->arena, path);
		/* Rust writes t.0 for the member that its debug info calls __0. */
		if (!match && *name <= '9')
			match = classes_find_member(&whole.type.die,
						    arena_printf(b->arena, "__%s", name), b->arena,
						    path);
	}
	if (match == CLASS_MATCH)
		*out = resolver_part_of(r, whole, path);
	if (match)
		return match;
	if (resolver_find_variant(r, whole, name, near, out))
		return CLASS_MATCH;
	if (!content_member(b, whole.type, whole.place, name, &part))
		return CLASS_NO_MATCH;
	*out = object_of_part(part);
	return CLASS_MATCH;
}

bool resolve_member(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	struct arena *a = builder_of(r)->arena;
	struct suggest near = { .wanted = expr->name };
	struct class_path path;
	struct object of;

	if (expr->of->kind == EXPR_RETVAL && r->is_return && site_of(r)->is_go) {
		resolver_read_at_entry(r, false);
		*out = (struct object){ 0 };
		if (convention_go_retval(builder_of(r), site_of(r), expr->name, &out->type,
					 &out->place))
			return true;
	}
	if (!resolve_expr(r, expr->of, &of, e))
		return site_of(r)->is_go && expr->of->kind == EXPR_NAME &&
		       resolve_go_global(r, expr->text, out, e);

	struct object whole = resolver_without_reference(r, of);
	if (ctype_kind(whole.type) == CTYPE_ARRAY && expr->kind == EXPR_ARROW)
		whole.type = ctype_target(whole.type);
	for (unsigned i = 0; i < MAX_WRAPPERS; i++) {
		struct object inner = resolver_unwrapped(r, whole, false);
		enum class_match match = CLASS_NO_MATCH;

		/* A member that is shown wins over the wrapper's own: Rust's Cell has a `value`. */
		if (ctype_kind(inner.type) == CTYPE_STRUCT &&
		    !die_same(&inner.type.die, &whole.type.die))
			match = find_member(r, inner, expr->name, &near, &path, out);
		if (!match)
			match = find_member(r, whole, expr->name, &near, &path, out);
		if (match == CLASS_AMBIGUOUS)
			return resolver_fail_ambiguous(r, whole.type, expr->name, &path, e);
		if (match)
			return true;
		/* Only Rust looks through a pointer to a pointer. */
		if (i && ctype_kind(whole.type) == CTYPE_POINTER && !resolver_is_rust(r))
			break;
		if (!follow(r, whole, &whole)) {
			if (ctype_kind(inner.type) != CTYPE_STRUCT ||
			    die_same(&inner.type.die, &whole.type.die))
				break;
			whole = inner;
		}
	}
	if (ctype_kind(whole.type) != CTYPE_STRUCT)
		return resolver_wrong_type(r, expr->of, of.type, "a struct or a pointer to one", e);

	struct die definition = types_complete(&whole.type.die);
	if (die_flag(&definition, DW_AT_declaration)) {
		err_set(e, ERR_NOT_FOUND, "the debug info has no single definition of %s",
			ctype_name(whole.type, a));
		return err_remedy(
			e, "take it from another file with --types FILE, and cast: ((%s *)%s)->%s",
			ctype_name(whole.type, a), expr->of->text, expr->name);
	}
	offer_members(&definition, &near, &(unsigned){ MAX_OFFERED_TYPES }, a);
	err_set(e, ERR_NOT_FOUND, "%s has no member '%s'", ctype_name(whole.type, a), expr->name);
	if (near.n && !go_types_is_interface(whole.type))
		return err_remedy(e, "%s", suggest_text(&near, a));
	return !resolver_advise_on_content(r, expr->of->text, whole.type, e) &&
	       err_remedy(e, "ask for the whole struct to see its members");
}

static struct place element_at(struct builder *b, struct place first, node index, uint64_t stride,
			       uint64_t count)
{
	uint64_t known;
	node address;

	if (place_address(b, first, 0, &address) && first.at->bits > PLACE_UNBOUNDED / 2)
		return place_in_memory(
			b, builder_index(b, address, index, stride,
					 count == TYPE_UNKNOWN_COUNT || count < 2 ? 0 : count));
	if (builder_is_constant(b, index, &known) && known <= UINT32_MAX &&
	    stride <= UINT32_MAX / 8)
		return place_after(b, first, known * stride * 8);
	if (first.n == 1 && first.at->kind == PIECE_WORD && builder_status(b, first.at->word))
		return first;
	return place_missing(b, builder_status(b, index) ? builder_status(b, index)
							 : VALUE_OUT_OF_REACH);
}

/* What lies past a vector's length is no element, though it can often be read. */
static struct place only_if(struct builder *b, node is_inside, struct place element)
{
	node address;

	if (!place_address(b, element, 0, &address))
		return element;
	return place_in_memory(
		b, builder_select(b, is_inside, address, builder_missing(b, VALUE_OUTSIDE_WINDOW)));
}

/* In Rust, an index looks through a pointer. */
static bool open_collection(struct resolver *r, struct object of, struct collection_layout *out)
{
	if (collection_open(builder_of(r), of.type, of.place, out))
		return true;
	if (!resolver_is_rust(r) || !follow(r, of, &of))
		return false;
	of = resolve_content(r, of);
	return collection_open(builder_of(r), of.type, of.place, out);
}

/* No uprobe can walk. */
static struct object walked_to(struct resolver *r, struct ctype type, struct place place)
{
	return (struct object){ .type = type,
				.place = r->lowering
						 ? place_missing(builder_of(r), VALUE_NEEDS_PAUSE)
						 : place };
}

static bool resolve_key(struct resolver *r, const struct expr *expr,
			const struct collection_layout *c, struct collection_key *key,
			struct err *e)
{
	struct builder *b = builder_of(r);
	struct moment before = resolver_moment_of(r);
	const struct expr *index = expr->index;
	struct collection_key own;
	struct object given;

	if (!collection_key_of(b, c->key, place_missing(b, VALUE_UNSUPPORTED), &own)) {
		err_set(e, ERR_NOT_FOUND, "the keys of '%s' are %s, which cannot be looked up",
			expr->of->text, ctype_name(c->key, b->arena));
		return err_remedy(e,
				  "a key must be an integer, a pointer or a string; '%s' alone "
				  "shows the first entries",
				  expr->of->text);
	}
	*key = (struct collection_key){ .is_text = true };
	if (index->kind == EXPR_STRING) {
		key->literal = (struct bytes){ .at = (const uint8_t *)index->name,
					       .n = (size_t)index->number };
	} else {
		if (!resolve_expr(r, index, &given, e) &&
		    (own.is_text || !spec_may_be_constant(index) ||
		     !resolver_find_constant(r, index->text, ctype_scalar(c->key, b->arena), false,
					     &given)))
			return false;
		given = resolve_content(r, given);
		if (!collection_key_of(b, given.type, given.place, key))
			key->is_text = !own.is_text;
		/* The walk would read the text at another time than the rest of it. */
		if (key->is_text && b->at_entry != before.at_entry)
			key->word = builder_missing(b, VALUE_UNSUPPORTED);
		resolver_go_back_to(r, before);
	}
	if (key->is_text == own.is_text)
		return true;
	err_set(e, ERR_NOT_FOUND, "the keys of '%s' are %s, and %s is none", expr->of->text,
		own.is_text ? "strings" : "integers", index->text);
	return err_remedy(e, "write %s[%s]", expr->of->text, own.is_text ? "\"text\"" : "42");
}

/* Go's hash depends on random bytes that its runtime keeps in a global. */
static struct collection_layout with_go_schedule(struct resolver *r, struct collection_layout c)
{
	struct builder *b = builder_of(r);
	struct symbol_list found = { 0 };

	if (c.arguments[WALK_HASH] == builder_constant(b, HASHES_GO))
		symbols_named(module_symbols(site_of(r)->module), "runtime.aeskeysched", b->arena,
			      &found);
	if (found.n)
		c.arguments[WALK_SECOND_SEED] = builder_address(b, found.at[0]->vaddr);
	return c;
}

static bool resolve_in_collection(struct resolver *r, const struct expr *expr,
				  const struct collection_layout *c, struct object *out,
				  struct err *e)
{
	struct collection_key key;
	node position;

	if (c->kind == COLLECTION_SEQUENCE) {
		if (!resolve_integer(r, expr->index, expr, &position, e))
			return false;
		*out = walked_to(r, c->value, collection_at(builder_of(r), c, position));
		return true;
	}
	if (!resolve_key(r, expr, c, &key, e))
		return false;

	struct collection_layout table = with_go_schedule(r, *c);
	*out = walked_to(r, c->value, collection_find(builder_of(r), &table, &key));
	return true;
}

/* Something that can be indexed. */
struct elements {
	struct object first;
	uint64_t declared; /* an array's length, or TYPE_UNKNOWN_COUNT */
	node length;       /* a container's, or PROGRAM_NONE */
	bool is_text;
	bool is_collection; /* then only `collection` is set */
	struct collection_layout collection;
	struct content bits; /* of a vector<bool>; else it has no parts */
};

/* With `as_bytes`, a pointer that says nothing of its target points to bytes. */
static bool resolve_elements(struct resolver *r, const struct expr *expr, bool as_bytes,
			     struct elements *out, struct err *e)
{
	struct builder *b = builder_of(r);
	struct container container;
	struct content content;
	struct object of;
	uint64_t size;

	if (!resolve_expr(r, expr, &of, e))
		return false;
	of = resolver_without_reference(r, of);
	/* An index looks through what a star would stop at. */
	of = as_bytes ? resolve_content(r, of) : resolver_unwrapped(r, of, false);
	if (as_bytes && ctype_kind(of.type) == CTYPE_POINTER && resolver_is_rust(r) &&
	    container_open(b, resolve_content(r, resolver_dereference(r, of)).type, of.place,
			   &container))
		of = resolve_content(r, resolver_dereference(r, of));
	*out = (struct elements){ .declared = TYPE_UNKNOWN_COUNT, .length = PROGRAM_NONE };
	if (resolver_is_byte_array_symbol(of))
		of = resolver_decayed(r, of);

	if (as_bytes && open_collection(r, of, &out->collection)) {
		out->is_collection = true;
		return true;
	}
	if (ctype_kind(of.type) == CTYPE_ARRAY) {
		out->first = (struct object){ .type = ctype_target(of.type), .place = of.place };
		out->declared = ctype_count(of.type);
	} else if (container_open(b, of.type, of.place, &container)) {
		out->first = (struct object){ .type = container.element,
					      .place = place_in_memory(b, container.data) };
		out->length = container.count;
		out->is_text = container.is_text;
	} else if (content_open(b, of.type, of.place, &content) && content.kind == CONTENT_BITS) {
		out->first = object_of_part(content_bit(b, &content, builder_constant(b, 0)));
		out->length = content.length;
		out->bits = content;
	} else if (of.is_untyped ||
		   (as_bytes && of.is_marker_argument && ctype_size(of.type, &size) && size == 8)) {
		out->first = resolver_untyped(layout_pointee(r->current, of.place));
	} else if (!follow(r, of, &out->first)) {
		return resolver_wrong_type(r, expr, of.type, "a pointer or an array", e);
	}

	bool is_void = ctype_kind(out->first.type) == CTYPE_VOID;
	if (as_bytes && (is_void || out->first.is_untyped))
		out->first = (struct object){ .type = ctype_plain(VT_UNSIGNED, 1),
					      .place = out->first.place };
	else if (is_void)
		return resolver_wrong_type(r, expr, of.type, "a pointer to something of known size",
					   e);
	return true;
}

static bool pick_element(struct resolver *r, const struct expr *expr, const struct elements *all,
			 node index, struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	uint64_t stride;

	*out = all->first;
	if (all->bits.n) {
		*out = object_of_part(content_bit(b, &all->bits, index));
	} else if (ctype_size(out->type, &stride) ||
		   container_stride(out->type, b->arena, &stride)) {
		out->place = element_at(b, out->place, index, stride, all->declared);
	} else if (ctype_kind(out->type) == CTYPE_ARRAY) {
		out->place = element_at(
			b, out->place,
			builder_binary(b, OP_MUL, index, variable_size(r->current, out->type)), 1,
			TYPE_UNKNOWN_COUNT);
	} else {
		return resolver_wrong_type(r, expr->of, ctype_pointer_to(out->type),
					   "a pointer to something of known size", e);
	}
	if (all->length != PROGRAM_NONE)
		out->place = only_if(b, builder_binary(b, OP_LESS_UNSIGNED, index, all->length),
				     out->place);
	return true;
}

bool resolve_element(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	struct elements all;
	node index;

	if (!resolve_elements(r, expr->of, expr->kind == EXPR_INDEX, &all, e))
		return false;
	if (all.is_collection)
		return resolve_in_collection(r, expr, &all.collection, out, e);
	if (expr->kind == EXPR_INDEX)
		return resolve_integer(r, expr->index, expr, &index, e) &&
		       pick_element(r, expr, &all, index, out, e);
	*out = all.first;
	return all.length == PROGRAM_NONE ||
	       pick_element(r, expr, &all, builder_constant(builder_of(r), 0), out, e);
}

static struct range_binding *binding_of(const struct resolver *r, const struct expr *range)
{
	struct range_binding *binding = r->bindings;

	while (binding && binding->range != range)
		binding = binding->outer;
	return binding;
}

static const struct expr *open_range(const struct resolver *r, const struct expr *expr,
				     bool is_whole)
{
	if (!expr)
		return NULL;
	if (expr->kind == EXPR_AFTER || expr->kind == EXPR_TYPED || expr->kind == EXPR_LENGTH)
		return open_range(r, expr->of, is_whole || expr->kind == EXPR_LENGTH);

	const struct expr *parts[] = { expr->of, expr->index, expr->end };
	for (size_t i = 0; i < COUNT(parts); i++) {
		const struct expr *inner = open_range(r, parts[i], false);

		if (inner)
			return inner;
	}
	return (expr->kind == EXPR_RANGE || expr->kind == EXPR_LIST) && !is_whole &&
			       !binding_of(r, expr)
		       ? expr
		       : NULL;
}

const struct expr *resolve_open_range(const struct resolver *r, const struct expr *expr)
{
	return open_range(r, expr, true);
}

bool resolve_range(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	struct range_binding *binding = binding_of(r, expr);
	struct elements all;
	node from, to;

	if (!resolve_elements(r, expr->of, true, &all, e) ||
	    !resolve_integer(r, expr->index, expr, &from, e) ||
	    !resolve_integer(r, expr->end, expr, &to, e))
		return false;
	if (all.is_collection && all.collection.kind != COLLECTION_SEQUENCE) {
		err_set(e, ERR_NOT_FOUND, "'%s' has keys, so it has no range of positions",
			expr->of->text);
		return err_remedy(e, "'%s' alone shows its first entries", expr->of->text);
	}
	if (all.is_collection)
		all.length = collection_length(b, &all.collection);
	/* A range ends where its container does, and is empty if it ends before it starts. */
	if (all.length != PROGRAM_NONE)
		to = builder_select(b, builder_binary(b, OP_LESS, all.length, to), all.length, to);
	all.length = PROGRAM_NONE;

	node count = builder_select(b, builder_binary(b, OP_LESS, to, from), builder_constant(b, 0),
				    builder_binary(b, OP_SUB, to, from));
	node index = builder_with(b, OP_ADD, from, binding ? binding->element : 0);
	if (all.is_collection) {
		*out = walked_to(r, all.collection.value, collection_at(b, &all.collection, index));
		count = r->lowering ? builder_missing(b, VALUE_NEEDS_PAUSE) : count;
	} else if (!pick_element(r, expr, &all, index, out, e)) {
		return false;
	}
	if (binding) {
		binding->count = count;
		binding->element_type = out->type;
		return true;
	}
	out->range = expr;
	out->count = count;
	out->is_text = all.is_text || ctype_is_char(out->type, false);
	out->is_scattered = all.is_collection || all.bits.n;
	return true;
}

static bool is_same_struct(struct ctype x, struct ctype y, struct arena *a)
{
	struct ctype plain_x = ctype_from_die(types_peel(&x.die)),
		     plain_y = ctype_from_die(types_peel(&y.die));

	return ctype_kind(x) == CTYPE_STRUCT &&
	       str_equal(ctype_name(plain_x, a), ctype_name(plain_y, a));
}

/* Offsets in a node. */
struct list_link {
	node next;   /* of the pointer */
	node target; /* of what it points to in the next node: 0, or an embedded link */
};

/* Follows the path NEXT of `expr` through a node of that type. */
static bool resolve_link(struct resolver *r, const struct expr *expr, struct ctype type,
			 struct list_link *out, struct err *e)
{
	struct builder *b = builder_of(r);
	node somewhere = builder_constant(b, BUILDER_LEAST_ADDRESS);
	struct object link = { .type = type, .place = place_in_memory(b, somewhere) },
		      holder = link;
	struct class_path path;

	for (char *rest = arena_strdup(b->arena, expr->name), *name; (name = strsep(&rest, "."));) {
		if (ctype_kind(link.type) != CTYPE_STRUCT ||
		    classes_find_member(&link.type.die, name, b->arena, &path) != CLASS_MATCH) {
			err_set(e, ERR_NOT_FOUND, "%s has no member '%s'",
				ctype_name(link.type, b->arena), name);
			return err_remedy(e, "write list(FIRST, NEXT), where the member NEXT "
					     "points to the next node");
		}
		holder = link;
		link = resolver_part_of(r, link, &path);
	}
	link = resolve_content(r, link);

	struct ctype target = ctype_target(link.type);
	bool is_pointer = ctype_kind(link.type) == CTYPE_POINTER &&
			  place_address(b, link.place, 0, &out->next);
	bool is_plain = is_pointer && (ctype_kind(target) == CTYPE_VOID ||
				       is_same_struct(target, type, b->arena));
	bool is_embedded = is_pointer && !is_plain && is_same_struct(target, holder.type, b->arena);

	out->target = somewhere;
	if (is_plain ||
	    (is_embedded && expr->index && place_address(b, holder.place, 0, &out->target))) {
		out->next = builder_binary(b, OP_SUB, out->next, somewhere);
		out->target = builder_binary(b, OP_SUB, out->target, somewhere);
		return true;
	}
	err_set(e, ERR_NOT_FOUND, "'%s' does not point to another %s", expr->name,
		ctype_name(type, b->arena));
	if (is_embedded)
		return err_remedy(e,
				  "it points to the next link; start at the list's head, as in "
				  "list(HEAD.%s, %s, %s)",
				  strrchr(expr->name, '.') + 1, ctype_name(type, b->arena),
				  expr->name);
	return err_remedy(e, "NEXT must point to the next node, or to the link inside it");
}

/* With embedded links, the head is a link that lies in no node, and a ring ends at it. */
static bool start_at_head(struct resolver *r, const struct expr *expr, struct object pointer,
			  struct list_link link, struct collection_layout *c, struct err *e)
{
	struct builder *b = builder_of(r);
	node *a = c->arguments;

	if (ctype_kind(pointer.type) != CTYPE_POINTER) {
		err_set(e, ERR_NOT_FOUND, "'%s' is no pointer", expr->of->text);
		return err_remedy(e, "give the head's pointer to the first link, as in %s.next",
				  expr->of->text);
	}
	a[WALK_START] = place_word(b, pointer.place, 64);
	a[WALK_KEY] = a[WALK_VALUE] =
		builder_binary(b, OP_SUB, builder_constant(b, 0), link.target);
	if (place_address(b, pointer.place, 0, &a[WALK_EXTENT]))
		a[WALK_EXTENT] = builder_binary(b, OP_SUB, a[WALK_EXTENT], a[WALK_LINK]);
	else
		a[WALK_EXTENT] = builder_missing(b, VALUE_UNSUPPORTED);
	return true;
}

bool resolve_list(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	struct range_binding *binding = binding_of(r, expr);
	struct collection_layout c =
		collection_of_shape(b, WALK_LIST, builder_constant(b, WALK_UNCOUNTED));
	struct object given, first;
	struct list_link link;

	if (!resolve_expr(r, expr->of, &given, e))
		return false;
	first = given = resolve_content(r, given);
	if (!expr->index)
		follow(r, given, &first);
	else if (!lookup_type(site_of(r), r->types, expr->index->name, b->arena, &first.type, e))
		return false;
	if (!resolve_link(r, expr, first.type, &link, e))
		return false;
	c.arguments[WALK_LINK] = builder_binary(b, OP_SUB, link.next, link.target);
	if (expr->index && !start_at_head(r, expr, given, link, &c, e))
		return false;
	if (!expr->index && !place_address(b, first.place, 0, &c.arguments[WALK_START]))
		c.arguments[WALK_START] = place_missing_reason(b, first.place);
	if (r->lowering)
		c.arguments[WALK_START] = builder_missing(b, VALUE_NEEDS_PAUSE);

	struct collection_head head = collection_head(b, &c, RESOLVE_LIST_ROOM);
	*out = (struct object){
		.type = first.type,
		.place = collection_item(
			b, &c, head,
			binding ? (uint32_t)MIN(binding->element, RESOLVE_LIST_ROOM - 1) : 0, false)
	};
	if (binding) {
		binding->count = head.length;
		binding->element_type = first.type;
		return true;
	}
	out->range = expr;
	out->count = collection_length(b, &c);
	out->is_scattered = true;
	return true;
}

/* The bytes up to a NUL. `size` is that of an array, or TYPE_UNKNOWN_COUNT. */
static node text_length(struct resolver *r, node address, uint64_t size)
{
	struct builder *b = builder_of(r);
	uint32_t seen = (uint32_t)MIN(size, r->string_size + 1);

	return builder_compute(b, OP_TEXT_LENGTH, builder_peek(b, address, seen), PROGRAM_NONE,
			       seen == size);
}

/* A std::forward_list keeps no count. */
static bool count_by_walking(struct resolver *r, struct object of, node *length)
{
	struct builder *b = builder_of(r);
	struct collection_layout c;

	if (!collection_open(b, of.type, of.place, &c))
		return false;
	*length = r->lowering ? builder_missing(b, VALUE_NEEDS_PAUSE) : collection_length(b, &c);
	return true;
}

bool resolve_length(struct resolver *r, const struct expr *expr, struct object *out, struct err *e)
{
	struct builder *b = builder_of(r);
	struct container container;
	struct object of, target;
	node length;

	if (!resolve_expr(r, expr->of, &of, e))
		return false;
	const struct spec_type *view = of.view;
	of = resolve_content(r, of);
	/* As p->size() would. */
	if (!of.range && follow(r, of, &target) && !content_length(b, of.type, of.place, &length) &&
	    ctype_kind(target.type) == CTYPE_STRUCT)
		of = resolve_content(r, target);

	enum ctype_kind kind = ctype_kind(of.type);
	bool is_text = (view && view->kind == SPEC_TYPE_STRING) ||
		       ((kind == CTYPE_ARRAY || kind == CTYPE_POINTER) &&
			ctype_is_char(ctype_target(of.type), kind == CTYPE_POINTER));
	if (of.range)
		length = of.count;
	else if (container_open(b, of.type, of.place, &container))
		length = container.count;
	else if (kind == CTYPE_ARRAY && is_text && place_address(b, of.place, 0, &length))
		length = text_length(r, length,
				     ctype_count(of.type) > 1 ? ctype_count(of.type)
							      : TYPE_UNKNOWN_COUNT);
	else if (kind == CTYPE_ARRAY)
		length = is_text ? builder_missing(b, VALUE_OPTIMIZED_OUT)
				 : variable_array_count(r->current, of.type);
	else if (resolve_holds_pointer(r, of) && (is_text || of.is_untyped))
		length = text_length(r, place_word(b, of.place, 64), TYPE_UNKNOWN_COUNT);
	else if (!content_length(b, of.type, of.place, &length) &&
		 !count_by_walking(r, of, &length)) {
		err_set(e, ERR_NOT_FOUND, "'%s' is %s, which has no length", expr->of->text,
			ctype_name(of.type, b->arena));
		return err_remedy(e, "len() takes a string, an array, a range or a container; "
				     "sizeof gives a size in bytes");
	}
	/* Signed, so that len(x)-1 of an empty one is less than 0. */
	*out = resolver_word_object(r, ctype_plain(VT_SIGNED, 8), length);
	return true;
}
