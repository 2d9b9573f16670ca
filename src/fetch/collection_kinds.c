/* Where two names stand together, as in "_M_left __left_", the first is libstdc++'s and the rest
 * are those of libc++'s releases. */
#include "fetch/collection_kinds.h"

#include "fetch/containers.h"
#include "fetch/cxx_types.h"
#include "fetch/go_types.h"
#include "fetch/hashes.h"
#include "fetch/layout.h"

#define MAX_SEARCHED 256 /* members, in the search for a node's type */
#define SOMEWHERE (UINT64_C(1) << 32)
#define LIBCXX_BLOCK_BYTES 4096
#define LIBCXX_LEAST_BLOCK 16
#define GO_SAME_SIZE_GROW 8
#define MAX_GO_TYPEDEFS 8

/* An object that stands for any of its type, so that its members' offsets can be measured. */
static struct shape_part specimen(struct builder *b, struct ctype type)
{
	return (struct shape_part){ .type = type,
				    .place = place_in_memory(b, builder_constant(b, SOMEWHERE)) };
}

static node address_of(struct builder *b, struct place place)
{
	node address;

	return place_address(b, place, 0, &address) ? address : place_missing_reason(b, place);
}

/* Finds a member of a specimen, or of a part of one. */
static bool find_offset(struct builder *b, struct shape_part whole, const char *names,
			struct shape_part *member, node *offset)
{
	struct shape_part unused;

	member = member ? member : &unused;
	if (!content_find(b, whole, names, member))
		return false;
	*offset = builder_with(b, OP_SUB, address_of(b, member->place), SOMEWHERE);
	return true;
}

static bool find_size(struct builder *b, struct ctype type, node *size)
{
	uint64_t bytes = 0;
	bool is_known = ctype_size(type, &bytes);

	*size = builder_constant(b, bytes);
	return is_known;
}

/* The word called `names` inside the member called `outer`. */
static bool find_inner_word(struct builder *b, struct shape_part whole, const char *outer,
			    const char *names, node *word)
{
	return content_find(b, whole, outer, &whole) && content_find_word(b, whole, names, word);
}

/* What the pointer in that member leads to, as a specimen. */
static bool find_target(struct builder *b, struct shape_part whole, const char *names,
			struct shape_part *target)
{
	if (!content_find_scalar(b, whole, names, target) ||
	    ctype_kind(target->type) != CTYPE_POINTER)
		return false;
	*target = specimen(b, ctype_target(target->type));
	return true;
}

static bool is_named(struct ctype type, const char *prefix)
{
	struct die die = types_peel(&type.die);

	return die.unit && die_name(&die) && str_starts(die_name(&die), prefix);
}

/* `element` is a pair if `names` is not NULL: those of its key and its value. */
static bool describe_element(struct builder *b, struct shape_part element, const char *const *names,
			     struct collection_layout *out)
{
	struct shape_part key = element, value = element;
	node *a = out->arguments;

	a[WALK_KEY] = a[WALK_VALUE] =
		builder_with(b, OP_SUB, address_of(b, element.place), SOMEWHERE);
	if (names && (!find_offset(b, element, names[0], &key, &a[WALK_KEY]) ||
		      !find_offset(b, element, names[1], &value, &a[WALK_VALUE])))
		return false;
	out->key = key.type;
	out->value = value.type;
	return true;
}

/* A pointer to characters is compared as text, but the program hashes its address. */
static void describe_hash(struct builder *b, enum hashes_kind kind, struct collection_layout *out)
{
	if (find_size(b, out->key, &out->arguments[WALK_KEY_SIZE]) &&
	    (ctype_kind(out->key) != CTYPE_POINTER ||
	     !ctype_is_char(ctype_target(out->key), false)))
		out->arguments[WALK_HASH] = builder_constant(b, kind);
}

/* C++. */

static const struct cxx_kind {
	const char *name;
	enum walk_shape shape;
	enum collection_kind kind;
	const char *nodes[2];
	const char *head, *start; /* the member that stands before the first node, and its link */
} cxx_kinds[] = {
#define TREE_PARTS \
	{ "_Rb_tree_node<", "__tree_node<" }, "_M_header __pair1_ __end_node_", "_M_parent __left_"
#define HASH_PARTS \
	{ "_Hash_node<", "__hash_node<" }, "_M_before_begin __p1_ __first_node_", "_M_nxt __next_"
	{ "map", WALK_TREE, COLLECTION_MAP, TREE_PARTS },
	{ "multimap", WALK_TREE, COLLECTION_MAP, TREE_PARTS },
	{ "set", WALK_TREE, COLLECTION_SET, TREE_PARTS },
	{ "multiset", WALK_TREE, COLLECTION_SET, TREE_PARTS },
	{ "unordered_map", WALK_LIST, COLLECTION_MAP, HASH_PARTS },
	{ "unordered_multimap", WALK_LIST, COLLECTION_MAP, HASH_PARTS },
	{ "unordered_set", WALK_LIST, COLLECTION_SET, HASH_PARTS },
	{ "unordered_multiset", WALK_LIST, COLLECTION_SET, HASH_PARTS },
	{ "list",
	  WALK_LIST,
	  COLLECTION_SEQUENCE,
	  { "_List_node<", "__list_node<" },
	  "_M_node __end_",
	  "_M_next __next_" },
	{ "forward_list",
	  WALK_LIST,
	  COLLECTION_SEQUENCE,
	  { "_Fwd_list_node<", "__forward_list_node<" },
	  "_M_head __before_begin_",
	  "_M_next __next_" },
};

/* Links have the type of a node's base class, but the container's allocator names the node. */
static bool find_node_type(struct builder *b, struct ctype container, const struct cxx_kind *kind,
			   struct ctype *out)
{
	struct type_member_list queue = { 0 };

	types_members(&container.die, b->arena, &queue);
	for (size_t i = 0; i < MIN(queue.n, MAX_SEARCHED); i++) {
		struct ctype type = ctype_from_die(queue.at[i].type);

		if (ctype_kind(type) != CTYPE_STRUCT)
			continue;
		if (content_type_argument(type, 0, out) &&
		    (is_named(*out, kind->nodes[0]) || is_named(*out, kind->nodes[1])))
			return true;
		types_members(&type.die, b->arena, &queue);
	}
	return false;
}

/* libstdc++ keeps an element in raw bytes. */
static bool find_node_element(struct builder *b, struct shape_part whole_node,
			      struct shape_part *out)
{
	if (!content_find(b, whole_node, "_M_storage _M_data __value_", out))
		return false;
	return !str_equal(out->name, "_M_storage") ||
	       content_type_argument(out->type, 0, &out->type) ||
	       content_type_argument(whole_node.type, 0, &out->type);
}

static bool is_qualified(struct ctype type, const char *prefix, struct arena *a)
{
	struct die die = types_peel(&type.die);
	const char *name = die.unit ? die_qualified_name(&die, a) : NULL;

	return name && str_starts(name, prefix);
}

/* In both libraries, the number of buckets follows their address. libc++'s other ABIs, which have
 * namespaces of their own, hash some lengths differently. */
static void describe_cxx_hash(struct builder *b, struct shape_part whole,
			      struct collection_layout *out)
{
	struct shape_part buckets;
	struct ctype hasher;

	if (!content_type_argument(whole.type, out->kind == COLLECTION_MAP ? 2 : 1, &hasher) ||
	    !content_find(b, whole, "_M_buckets __bucket_list_", &buckets))
		return;
	out->arguments[WALK_BUCKETS] = place_word(b, buckets.place, 64);
	out->arguments[WALK_N_BUCKETS] = place_word(b, place_after(b, buckets.place, 64), 64);
	if (is_qualified(hasher, "std::hash<", b->arena))
		describe_hash(b, HASHES_LIBSTDCXX, out);
	else if (is_qualified(hasher, "std::__1::hash<", b->arena))
		describe_hash(b,
			      ctype_kind(out->key) == CTYPE_POINTER ? HASHES_LIBCXX_POINTER
								    : HASHES_LIBCXX,
			      out);
}

static bool open_cxx_nodes(struct builder *b, struct shape_part whole, const struct cxx_kind *kind,
			   struct collection_layout *out)
{
	static const char *const pair[] = { "first", "second" };
	bool is_map = kind->kind == COLLECTION_MAP, is_tree = kind->shape == WALK_TREE;
	struct shape_part head, element;
	struct ctype node_type, order;
	node count, *a = out->arguments;

	if (!content_length(b, whole.type, whole.place, &count))
		count = builder_constant(b, WALK_UNCOUNTED);
	*out = collection_of_shape(b, kind->shape, count);
	out->kind = kind->kind;
	if (!find_node_type(b, whole.type, kind, &node_type) ||
	    !content_find(b, whole, kind->head, &head) ||
	    !content_find_word(b, head, kind->start, &a[WALK_START]))
		return false;

	struct shape_part any = specimen(b, node_type);
	if (str_equal(kind->name, "list"))
		a[WALK_EXTENT] = address_of(b, head.place);
	out->is_sorted = is_tree && content_type_argument(whole.type, 1 + is_map, &order) &&
			 is_named(order, "less<");
	if (!find_node_element(b, any, &element) ||
	    !describe_element(b, element, is_map ? pair : NULL, out))
		return false;
	if (str_starts(kind->name, "unordered_"))
		describe_cxx_hash(b, whole, out);
	return find_offset(b, any, is_tree ? "_M_left __left_" : kind->start, NULL,
			   &a[WALK_LINK]) &&
	       (!is_tree || find_offset(b, any, "_M_right __right_", NULL, &a[WALK_RIGHT]));
}

static bool open_indexed(struct builder *b, struct shape_part whole, struct ctype element,
			 struct collection_layout *out)
{
	node count;

	if (!content_length(b, whole.type, whole.place, &count))
		return false;
	*out = collection_of_shape(b, WALK_LIST, count);
	out->is_indexed = true;
	out->key = out->value = element;
	return container_stride(element, b->arena, &out->stride);
}

static node elements_between(struct builder *b, node from, node to, uint64_t stride)
{
	return builder_with(b, OP_DIV_UNSIGNED, builder_binary(b, OP_SUB, to, from), stride);
}

static bool open_libstdcxx_deque(struct builder *b, struct shape_part whole,
				 struct collection_layout *out)
{
	struct shape_part start, element;
	node current, first, last;

	if (!content_find(b, whole, "_M_start", &start) ||
	    !find_target(b, start, "_M_cur", &element) ||
	    !open_indexed(b, whole, element.type, out) ||
	    !content_find_word(b, start, "_M_cur", &current) ||
	    !content_find_word(b, start, "_M_first", &first) ||
	    !content_find_word(b, start, "_M_last", &last))
		return false;
	out->first = elements_between(b, first, current, out->stride);
	out->per_block = elements_between(b, first, last, out->stride);
	return content_find_word(b, start, "_M_node", &out->blocks);
}

/* The size of its blocks is in no member, but is a part of libc++'s ABI. */
static bool open_libcxx_deque(struct builder *b, struct shape_part whole,
			      struct collection_layout *out)
{
	struct shape_part map, block;

	if (!content_find(b, whole, "__map_", &map) || !find_target(b, map, "__begin_", &block) ||
	    !open_indexed(b, whole, ctype_target(block.type), out))
		return false;
	out->per_block =
		builder_constant(b, MAX(LIBCXX_BLOCK_BYTES / out->stride, LIBCXX_LEAST_BLOCK));
	return content_find_word(b, map, "__begin_", &out->blocks) &&
	       content_find_word(b, whole, "__start_", &out->first);
}

/* A heap or a stack that is kept in a vector. */
static bool open_adapted(struct builder *b, struct shape_part whole, struct shape_part vector,
			 struct collection_layout *out)
{
	struct container elements;

	if (!container_open(b, vector.type, vector.place, &elements) ||
	    !open_indexed(b, whole, elements.element, out))
		return false;
	out->first = builder_constant(b, 0);
	out->per_block = builder_constant(b, UINT64_MAX);
	out->ring = elements.data;
	return true;
}

bool collection_kinds_cxx(struct builder *b, struct shape_part whole, struct collection_layout *out)
{
	const char *name = cxx_types_template(whole.type, b->arena);
	struct shape_part inner;

	if ((str_equal(name, "queue") || str_equal(name, "stack") ||
	     str_equal(name, "priority_queue")) &&
	    content_find(b, whole, "c", &inner)) {
		if (open_adapted(b, whole, inner, out))
			return true;
		whole = inner;
		name = cxx_types_template(whole.type, b->arena);
	}
	if (str_equal(name, "deque"))
		return open_libstdcxx_deque(b, whole, out) || open_libcxx_deque(b, whole, out);
	for (size_t i = 0; i < COUNT(cxx_kinds); i++)
		if (str_equal(name, cxx_kinds[i].name))
			return open_cxx_nodes(b, whole, &cxx_kinds[i], out);
	return false;
}

/* Go. */

/* A node with an array of keys and one of values, which may wrap their elements. */
static bool describe_arrays(struct builder *b, struct shape_part any, const char *values_name,
			    struct collection_layout *out)
{
	struct shape_part keys, values;
	node *a = out->arguments;

	if (!find_offset(b, any, "keys", &keys, &a[WALK_KEY]) ||
	    !find_offset(b, any, values_name, &values, &a[WALK_VALUE]) ||
	    ctype_kind(keys.type) != CTYPE_ARRAY || ctype_kind(values.type) != CTYPE_ARRAY)
		return false;
	out->key = ctype_target(keys.type);
	out->value = ctype_target(values.type);
	a[WALK_SLOTS] = builder_constant(b, ctype_count(keys.type));
	return find_size(b, out->key, &a[WALK_KEY_STRIDE]) &&
	       find_size(b, out->value, &a[WALK_VALUE_STRIDE]);
}

static bool open_go_buckets(struct builder *b, struct shape_part header,
			    struct collection_layout *out)
{
	node *a = out->arguments, log_size, flags;
	struct shape_part bucket;

	if (!find_target(b, header, "buckets", &bucket) ||
	    !content_find_word(b, header, "B", &log_size) ||
	    !content_find_word(b, header, "flags", &flags))
		return false;
	a[WALK_SHAPE] = builder_constant(b, WALK_GO_BUCKETS);
	a[WALK_EXTENT] = builder_binary(b, OP_SHIFT_LEFT, builder_constant(b, 1), log_size);
	a[WALK_OLD_EXTENT] =
		builder_select(b, builder_with(b, OP_AND, flags, GO_SAME_SIZE_GROW), a[WALK_EXTENT],
			       builder_with(b, OP_SHIFT_RIGHT, a[WALK_EXTENT], 1));
	return content_find_word(b, header, "buckets", &a[WALK_START]) &&
	       content_find_word(b, header, "oldbuckets", &a[WALK_OLD_START]) &&
	       find_size(b, bucket.type, &a[WALK_NODE_SIZE]) &&
	       find_offset(b, bucket, "tophash", NULL, &a[WALK_USED]) &&
	       find_offset(b, bucket, "overflow", NULL, &a[WALK_LINK]) &&
	       describe_arrays(b, bucket, "values", out);
}

static bool describe_go_slots(struct builder *b, struct shape_part group,
			      struct collection_layout *out)
{
	static const char *const pair[] = { "key", "elem" };
	struct shape_part slot;
	node *a = out->arguments;

	if (!content_find(b, group, "slots", &slot) || ctype_kind(slot.type) != CTYPE_ARRAY)
		return describe_arrays(b, group, "elems", out);
	a[WALK_SLOTS] = builder_constant(b, ctype_count(slot.type));
	slot.type = ctype_target(slot.type);
	return find_size(b, slot.type, &a[WALK_KEY_STRIDE]) &&
	       find_size(b, slot.type, &a[WALK_VALUE_STRIDE]) &&
	       describe_element(b, slot, pair, out);
}

static bool open_go_swiss(struct builder *b, struct shape_part header,
			  struct collection_layout *out)
{
	struct shape_part table, group;
	node *a = out->arguments;

	if (!find_target(b, header, "dirPtr", &table) || ctype_kind(table.type) != CTYPE_POINTER)
		return false;
	table.type = ctype_target(table.type);
	a[WALK_SHAPE] = builder_constant(b, WALK_GO_SWISS);
	return content_find_word(b, header, "dirPtr", &a[WALK_START]) &&
	       content_find_word(b, header, "dirLen", &a[WALK_EXTENT]) &&
	       find_offset(b, table, "data", NULL, &a[WALK_GROUPS]) &&
	       find_offset(b, table, "lengthMask", NULL, &a[WALK_GROUPS_MASK]) &&
	       find_target(b, table, "data", &group) &&
	       find_size(b, group.type, &a[WALK_NODE_SIZE]) &&
	       find_offset(b, group, "ctrl", NULL, &a[WALK_USED]) &&
	       describe_go_slots(b, group, out);
}

/* Go keeps a large key or value apart. The slot's type is then a pointer, where the map's own type
 * names a struct or an array. */
static bool unbox(struct die map, unsigned attribute, struct ctype *in_slot)
{
	struct die declared;

	for (unsigned i = 0; i < MAX_GO_TYPEDEFS && map.tag == DW_TAG_typedef; i++) {
		if (die_ref(&map, attribute, &declared)) {
			enum ctype_kind kind = ctype_kind(ctype_from_die(declared));

			if (ctype_kind(*in_slot) != CTYPE_POINTER ||
			    (kind != CTYPE_STRUCT && kind != CTYPE_ARRAY))
				return false;
			*in_slot = ctype_target(*in_slot);
			return true;
		}
		map = types_of(&map);
	}
	return false;
}

bool collection_kinds_go(struct builder *b, struct shape_part whole, struct collection_layout *out)
{
	node count;

	if (!go_types_is_map(whole.type) || !go_types_length(b, whole, &count))
		return false;

	struct shape_part header = { .type = ctype_target(whole.type),
				     .place = place_in_memory(b, place_word(b, whole.place, 64)) };
	*out = collection_of_shape(b, WALK_GO_BUCKETS, count);
	out->kind = COLLECTION_MAP;
	if (!open_go_buckets(b, header, out) && !open_go_swiss(b, header, out))
		return false;
	out->has_boxed_key = unbox(whole.type.die, DW_AT_go_key, &out->key);
	out->has_boxed_value = unbox(whole.type.die, DW_AT_go_elem, &out->value);
	if (content_find_word(b, header, "hash0 seed", &out->arguments[WALK_SEED]))
		describe_hash(b, HASHES_GO, out);
	return true;
}

/* Rust. */

static bool open_hashbrown(struct builder *b, struct shape_part whole,
			   struct collection_layout *out)
{
	static const char *const pair[] = { "__0", "__1" };
	struct shape_part table;
	struct ctype slot;
	node *a = out->arguments, mask;

	if (!content_find(b, whole, "table", &table) ||
	    !content_type_argument(table.type, 0, &slot) ||
	    !content_find_word(b, table, "bucket_mask", &mask))
		return false;
	a[WALK_EXTENT] = builder_with(b, OP_ADD, mask, 1);
	if (!describe_element(b, specimen(b, slot), pair, out))
		return false;
	if (find_inner_word(b, whole, "hash_builder", "k0", &a[WALK_SEED]) &&
	    find_inner_word(b, whole, "hash_builder", "k1", &a[WALK_SECOND_SEED]))
		describe_hash(b, HASHES_RUST, out);
	return content_find_word(b, table, "ctrl", &a[WALK_START]) &&
	       find_size(b, slot, &a[WALK_NODE_SIZE]);
}

/* What the Option in that member holds. */
static bool find_some(struct builder *b, struct shape_part whole, const char *name,
		      struct shape_part *out)
{
	return content_find(b, whole, name, &whole) && ctype_kind(whole.type) == CTYPE_STRUCT &&
	       layout_variant(b, whole.type, whole.place, "Some", &(struct suggest){ .wanted = "" },
			      b->arena, out);
}

static bool open_btree(struct builder *b, struct shape_part whole, struct collection_layout *out)
{
	struct shape_part root, leaf, parent;
	node *a = out->arguments;

	if (!find_some(b, whole, "root", &root) || !find_target(b, root, "node", &leaf) ||
	    !find_some(b, leaf, "parent", &parent) || !find_target(b, parent, "__0", &parent) ||
	    !describe_arrays(b, leaf, "vals", out) ||
	    !content_type_argument(leaf.type, 0, &out->key))
		return false;
	/* An enum may have an order of its own. */
	out->is_sorted = types_peel(&out->key.die).tag != DW_TAG_enumeration_type;
	return content_type_argument(leaf.type, 1, &out->value) &&
	       content_find_word(b, root, "node", &a[WALK_START]) &&
	       content_find_word(b, root, "height", &a[WALK_EXTENT]) &&
	       find_offset(b, leaf, "len", NULL, &a[WALK_USED]) &&
	       find_offset(b, parent, "edges", NULL, &a[WALK_LINK]);
}

static bool open_vec_deque(struct builder *b, struct shape_part whole,
			   struct collection_layout *out)
{
	struct ctype element;

	return content_type_argument(whole.type, 0, &element) &&
	       open_indexed(b, whole, element, out) &&
	       content_find_word(b, whole, "head", &out->first) &&
	       find_inner_word(b, whole, "buf", "cap", &out->per_block) &&
	       find_inner_word(b, whole, "buf", "ptr", &out->ring);
}

static bool open_linked_list(struct builder *b, struct shape_part whole, node count,
			     struct collection_layout *out)
{
	struct shape_part head, any, element;

	*out = collection_of_shape(b, WALK_LIST, count);
	return find_some(b, whole, "head", &head) && find_target(b, head, "__0", &any) &&
	       content_find_word(b, head, "__0", &out->arguments[WALK_START]) &&
	       find_offset(b, any, "next", NULL, &out->arguments[WALK_LINK]) &&
	       content_find(b, any, "element", &element) && describe_element(b, element, NULL, out);
}

bool collection_kinds_rust(struct builder *b, struct shape_part whole,
			   struct collection_layout *out)
{
	bool is_hash = is_named(whole.type, "Hash"), is_btree = is_named(whole.type, "BTree");
	struct shape_part vector;
	node count;

	/* Only the standard library's have a length. */
	if (!content_length(b, whole.type, whole.place, &count))
		return false;
	if (is_named(whole.type, "VecDeque<"))
		return open_vec_deque(b, whole, out);
	if (is_named(whole.type, "BinaryHeap<"))
		return content_find(b, whole, "data", &vector) &&
		       open_adapted(b, whole, vector, out);
	if (is_named(whole.type, "LinkedList<"))
		return open_linked_list(b, whole, count, out);
	*out = collection_of_shape(b, is_hash ? WALK_HASHBROWN : WALK_BTREE, count);
	out->kind = COLLECTION_MAP;
	return (is_hash && open_hashbrown(b, whole, out)) ||
	       (is_btree && open_btree(b, whole, out));
}
