/* A probe cannot call Error(), and learns an error's type only once the kernel has fetched. So the
 * members of every type that it might be are fetched, and each type's steps run only where it is
 * the one. Types with strings in the same places share their fetches.
 *
 * A wrapped error multiplies the fetches, so each type lists the errors that it usually wraps. The
 * text is cut, with a mark, at any other. */
#include "fetch/go_errors.h"

#include "elf/go_runtime.h"
#include "fetch/append.h"

#define INNER_STRING_BYTES 64
#define IP_BYTES 16

/* Where in a chain of wrapped errors a type is looked for, besides at its start. */
enum error_group {
	GROUP_ERRNO = 1,
	GROUP_PLAIN = 2,
	GROUP_SYSCALL = 4,
	GROUP_NETWORK = 8,
};

#define LEAVES (GROUP_ERRNO | GROUP_PLAIN)

/* In a format, {PATH} is a member, by its type: a string, an error or a net.Addr. {"PATH}
 * is a string in quotes, and {} the value itself. [PATH?TEXT] is TEXT unless the member is empty or
 * nil, and [PATH!TEXT] is the opposite. */
static const struct error_type {
	const char *name, *format;
	unsigned group, wraps;
} error_types[] = {
	{ "*errors.errorString", "{s}", GROUP_PLAIN, 0 },
	{ "*fmt.wrapError", "{msg}", GROUP_PLAIN, 0 },
	{ "*fmt.wrapErrors", "{msg}", GROUP_PLAIN, 0 },
	{ "syscall.Errno", NULL, GROUP_ERRNO, 0 },
	{ "context.deadlineExceededError", "context deadline exceeded", GROUP_PLAIN, 0 },
	{ "*internal/poll.DeadlineExceededError", "i/o timeout", GROUP_PLAIN, 0 },
	{ "internal/poll.errNetClosing", "use of closed network connection", GROUP_PLAIN, 0 },
	{ "*net.timeoutError", "i/o timeout", GROUP_PLAIN, 0 },
	{ "net.canceledError", "operation was canceled", GROUP_PLAIN, 0 },
	{ "*net/http.httpError", "{err}", GROUP_PLAIN, 0 },
	{ "*net/http.timeoutError", "{err}", GROUP_PLAIN, 0 },
	{ "net/http.tlsHandshakeTimeoutError", "net/http: TLS handshake timeout", 0, 0 },
	{ "*net/http.MaxBytesError", "http: request body too large", 0, 0 },
	{ "*net/http.ProtocolError", "{ErrorString}", 0, 0 },
	{ "*encoding/json.SyntaxError", "{msg}", 0, 0 },
	{ "runtime.errorString", "runtime error: {}", 0, 0 },
	{ "runtime.plainError", "{}", 0, 0 },
	{ "net.UnknownNetworkError", "unknown network {}", 0, 0 },
	{ "*net.ParseError", "invalid {Type}: {Text}", 0, 0 },
	{ "*net.AddrError", "[Addr?address {Addr}: ]{Err}", 0, 0 },
	{ "*net.DNSError", "lookup {Name}[Server? on {Server}]: {Err}", GROUP_SYSCALL, 0 },
	{ "*os.SyscallError", "{Syscall}: {Err}", GROUP_SYSCALL, GROUP_ERRNO },
	{ "*io/fs.PathError", "{Op} {Path}: {Err}", 0, LEAVES },
	{ "*os.LinkError", "{Op} {Old} {New}: {Err}", 0, GROUP_ERRNO },
	{ "*os/exec.Error", "exec: {\"Name}: {Err}", 0, LEAVES },
	{ "*strconv.NumError", "strconv.{Func}: parsing {\"Num}: {Err}", 0, LEAVES },
	{ "*net.OpError",
	  "{Op}[Net? {Net}][Source? {Source}][Addr?[Source?->][Source! ]{Addr}]: {Err}",
	  GROUP_NETWORK, LEAVES | GROUP_SYSCALL },
	{ "*net/url.Error", "{Op} {\"URL}: {Err}", 0, LEAVES | GROUP_NETWORK },
};

struct error_writer {
	struct builder *builder;
	struct dwarf_unit *unit;
	struct go_error_text text;
	unsigned depth;
};

static node both(struct builder *b, node x, node y)
{
	return builder_select(b, x, y, builder_constant(b, 0));
}

static node opposite(struct builder *b, node x)
{
	return builder_with(b, OP_EQUAL, x, 0);
}

static void append(struct error_writer *w, node when, enum append_format format, node what,
		   node count)
{
	builder_step(w->builder, (struct step){ .kind = STEP_APPEND,
						.offset = w->text.offset,
						.size = w->text.size,
						.op = what,
						.address = when,
						.count = count,
						.stride = format });
}

static void append_literal(struct error_writer *w, node when, const char *text, size_t n)
{
	for (size_t at = 0; at < n; at += 8)
		append(w, when, APPEND_LETTERS,
		       builder_constant(w->builder,
					load_le((const uint8_t *)text + at, MIN(n - at, 8))),
		       PROGRAM_NONE);
}

static void append_cut(struct error_writer *w, node when)
{
	append(w, when, APPEND_CUT, PROGRAM_NONE, PROGRAM_NONE);
}

static void append_string(struct error_writer *w, node when, enum append_format format,
			  const struct container *string, bool is_main)
{
	uint32_t room = w->text.size - (uint32_t)sizeof(struct value_head);

	append(w, when, format,
	       builder_peek(w->builder, string->data,
			    is_main && !w->depth ? room : MIN(room, INNER_STRING_BYTES)),
	       string->count);
}

static bool member_of(struct builder *b, struct shape_part whole, const char *name,
		      struct shape_part *out)
{
	*out = whole;
	return !*name || content_find(b, whole, name, out);
}

static struct shape_part held_object(struct builder *b, const struct go_interface *interface,
				     struct ctype type)
{
	if (ctype_kind(type) == CTYPE_POINTER)
		return (struct shape_part){ .type = ctype_target(type),
					    .place = place_in_memory(b, interface->data) };
	return (struct shape_part){ .type = type, .place = go_types_held(b, interface, type) };
}

/* An address with a zone is left unknown. */
static void write_address(struct error_writer *w, node when, const struct go_interface *address)
{
	static const char *const names[] = { "*net.TCPAddr", "*net.UDPAddr", "*net.UnixAddr" };
	struct builder *b = w->builder;
	node is_unknown = when;

	for (size_t i = 0; i < COUNT(names); i++) {
		struct go_candidate candidate;
		struct shape_part host, zone;
		struct container bytes;
		node port, zone_length;

		if (!go_types_candidate(b, w->unit, names[i], &candidate))
			continue;

		struct shape_part object = held_object(b, address, candidate.type);
		node holds = both(b, when, go_types_holds(b, address, &candidate));
		if (!content_find(b, object, "IP Name", &host) ||
		    !go_types_container(b, host, &bytes))
			continue;
		if (bytes.is_text) {
			append_string(w, holds, APPEND_BYTES, &bytes, false);
		} else if (content_find_word(b, object, "Port", &port) &&
			   content_find(b, object, "Zone", &zone) &&
			   content_find_word(b, zone, "len", &zone_length)) {
			holds = both(b, holds, opposite(b, zone_length));
			append(w, holds, APPEND_HOST, builder_peek(b, bytes.data, IP_BYTES),
			       bytes.count);
			append_literal(w, holds, ":", 1);
			append(w, holds, APPEND_DECIMAL, port, PROGRAM_NONE);
		} else {
			continue;
		}
		is_unknown = both(b, is_unknown, opposite(b, holds));
	}
	append_cut(w, is_unknown);
}

/* The texts are in a table of the program's, which the finish reads from its file. */
static void write_errno(struct error_writer *w, node when, struct shape_part number)
{
	struct builder *b = w->builder;
	node word = place_word(b, number.place, 64);
	struct symbol_list tables = { 0 };

	symbols_named(module_symbols(w->text.module), GO_ERRNO_TABLE, b->arena, &tables);
	if (!tables.n) {
		append_cut(w, when);
		return;
	}

	node is_listed =
		both(b, word,
		     builder_with(b, OP_LESS_UNSIGNED, word, tables.at[0]->size / GO_STRING_SIZE));
	node is_other = both(b, when, opposite(b, is_listed));
	append(w, both(b, when, is_listed), APPEND_NAME,
	       builder_binary(b, OP_ADD, builder_address(b, tables.at[0]->vaddr),
			      builder_with(b, OP_MUL, word, GO_STRING_SIZE)),
	       PROGRAM_NONE);
	append_literal(w, is_other, "errno ", strlen("errno "));
	append(w, is_other, APPEND_DECIMAL, word, PROGRAM_NONE);
}

static node write_error(struct error_writer *w, node when, const struct go_interface *error,
			unsigned groups);

static void write_member(struct error_writer *w, node when, const struct error_type *type,
			 struct shape_part object, const char *name)
{
	struct builder *b = w->builder;
	bool is_quoted = *name == '"';
	struct go_interface inner;
	struct container string;
	struct shape_part member;
	bool is_found = member_of(b, object, name + is_quoted, &member);

	if (is_found && go_types_container(b, member, &string) && string.is_text) {
		append_string(w, when, is_quoted ? APPEND_QUOTED : APPEND_BYTES, &string,
			      !strchr(type->format + 1, '{') ||
				      strstr("Path URL", name + is_quoted));
	} else if (!is_found || !w->text.follows_wrapped ||
		   !go_types_interface(b, member.type, member.place, &inner)) {
		append_cut(w, when);
	} else if (inner.is_error) {
		w->depth++;
		append_cut(w,
			   both(b, when, opposite(b, write_error(w, when, &inner, type->wraps))));
		w->depth--;
	} else {
		write_address(w, when, &inner);
	}
}

static node is_set(struct error_writer *w, struct shape_part object, const char *name)
{
	struct builder *b = w->builder;
	struct container string;
	struct shape_part member;

	if (!member_of(b, object, name, &member))
		return builder_missing(b, VALUE_UNSUPPORTED);
	return go_types_container(b, member, &string) ? string.count
						      : place_word(b, member.place, 64);
}

/* Gives the end of the format, or of the bracket that `at` is in. */
static const char *write_format(struct error_writer *w, node when, const struct error_type *type,
				struct shape_part object, const char *at)
{
	struct builder *b = w->builder;

	while (*at && *at != ']') {
		bool is_literal = *at != '{' && *at != '[';
		size_t n = is_literal ? strcspn(at, "{[]") : strcspn(at, "}?!");

		if (is_literal) {
			append_literal(w, when, at, n);
			at += n;
			continue;
		}

		const char *name = arena_strndup(b->arena, at + 1, n - 1);
		if (at[n] == '}') {
			write_member(w, when, type, object, name);
			at += n + 1;
			continue;
		}

		node test = is_set(w, object, name);
		at = 1 + write_format(w, both(b, when, at[n] == '?' ? test : opposite(b, test)),
				      type, object, at + n + 1);
	}
	return at;
}

/* `groups` limits the types of a wrapped error. */
static node write_error(struct error_writer *w, node when, const struct go_interface *error,
			unsigned groups)
{
	struct builder *b = w->builder;
	node is_known = builder_constant(b, 0);

	for (const struct error_type *type = error_types; type < error_types + COUNT(error_types);
	     type++) {
		struct go_candidate candidate;

		if ((w->depth && !(type->group & groups)) ||
		    !go_types_candidate(b, w->unit, type->name, &candidate))
			continue;

		struct shape_part object = held_object(b, error, candidate.type);
		node holds = both(b, when, go_types_holds(b, error, &candidate));
		if (type->format)
			write_format(w, holds, type, object, type->format);
		else
			write_errno(w, holds, object);
		is_known = builder_binary(b, OP_OR, is_known, holds);
	}
	return is_known;
}

node go_errors_write(struct builder *b, const struct go_interface *error, struct go_error_text text)
{
	struct error_writer w = { .builder = b, .unit = error->unit, .text = text };
	node always = builder_constant(b, 1);

	append(&w, always, APPEND_START, PROGRAM_NONE, PROGRAM_NONE);
	return write_error(&w, always, error, 0);
}
