#include "elf/debugfile.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/notice.h"
#include "compress/compress.h"
#include "elf/open_in_root.h"

#define DEBUG_DIR "/usr/lib/debug"
#define MAX_ID_BYTES 64

/* How much of the host a search may see. A container's files choose the paths, so they get less. */
enum reach {
	REACH_ANYWHERE,
	REACH_PLAIN_PATHS, /* DEBUG_DIR, and other paths that hold no link and no ".." */
	REACH_DEBUG_DIR,
};

/* One search: a list of paths, each tried under --symfs, the process's root and the host. */
struct hunt {
	struct arena arena;
	const struct debug_search *search;
	struct strings paths;
	enum reach reach;

	/* Why `candidate` is not the file that is wanted, or NULL if it is. */
	const char *(*objection)(struct hunt *h, struct elf *candidate);
	struct elf *binary;
	const char *link_name; /* .gnu_debuglink, or NULL */
	uint32_t link_crc;
	const char *wanted_id; /* of an alternate file */

	struct strings refusals;
	struct elf *without_dwarf;
};

static const struct debug_search default_search;

static struct hunt new_hunt(const struct debug_search *search)
{
	return (struct hunt){ .search = search ? search : &default_search };
}

bool debugfile_has_dwarf(const struct elf *elf)
{
	const struct elf_section *info = elf_section(elf, ".debug_info");

	if (!info)
		info = elf_section(elf, ".debug_info.dwo");
	return info && info->type != SHT_NOBITS && info->size;
}

static struct cursor section_cursor(struct elf *elf, const char *name)
{
	struct bytes data;
	struct err ignored;

	elf_section_data(elf, elf_section(elf, name), &data, &ignored);
	return cursor_at(data, 0);
}

static void add_once(struct arena *a, struct strings *list, const char *text)
{
	for (size_t i = 0; i < list->n; i++)
		if (str_equal(list->at[i], text))
			return;
	*ARENA_PUSH(a, list) = text;
}

#define ADD_PATH(h, ...) add_once(&(h)->arena, &(h)->paths, arena_printf(&(h)->arena, __VA_ARGS__))

static void add_build_id_paths(struct hunt *h, const char *id)
{
	if (!id || strlen(id) < 4)
		return;
	ADD_PATH(h, DEBUG_DIR "/.build-id/%.2s/%s.debug", id, id + 2);
	if (h->search->symfs)
		ADD_PATH(h, "/.build-id/%.2s/%s.debug", id, id + 2);
}

/* With no slash at its end, so the root is "". */
static const char *folder_of(struct hunt *h, const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? arena_strndup(&h->arena, path, (size_t)(slash - path)) : ".";
}

static bool is_same_file(const struct elf *a, const struct elf *b)
{
	return a && a->fd >= 0 && a->device == b->device && a->inode == b->inode;
}

/* "" if it is no link. */
static const char *link_target(struct hunt *h, const char *link)
{
	char target[PATH_MAX];
	ssize_t length = readlink(link, target, sizeof(target));

	return length > 0 ? arena_strndup(&h->arena, target, (size_t)length) : "";
}

static const char *real_path_of(struct hunt *h, int fd)
{
	return link_target(h, arena_printf(&h->arena, "/proc/self/fd/%d", fd));
}

/* The part of `path` below `root`, or NULL. */
static const char *below(const char *root, const char *path)
{
	return root && *root && str_starts(path, root) && path[strlen(root)] == '/'
		       ? path + strlen(root)
		       : NULL;
}

/* /proc names the files of a process under chroot by their paths outside it. */
static const char *path_in_root(struct hunt *h, const char *path)
{
	const char *root = h->search->root, *inside = below(root, path);

	if (root && !inside)
		inside = below(link_target(h, root), path);
	return inside ? inside : path;
}

static struct elf *open_on_host(struct hunt *h, const char *path, struct err *why)
{
	if (h->reach == REACH_ANYWHERE || (below(DEBUG_DIR, path) && !strstr(path, "/..")))
		return elf_open(path, why);

	int fd = h->reach == REACH_PLAIN_PATHS ? rooted_open(NULL, path) : -1;
	if (fd >= 0 && str_equal(real_path_of(h, fd), path))
		return elf_open_fd(fd, path, why);
	if (fd >= 0)
		close(fd);
	why->kind = ERR_NOT_FOUND;
	return NULL;
}

/* The file, if it is the wanted one and has DWARF. */
static struct elf *try_path(struct hunt *h, const char *root, const char *path)
{
	struct err why;
	struct elf *candidate =
		root ? elf_open_rooted(root, path, &why) : open_on_host(h, path, &why);

	if (!candidate) {
		if (why.kind != ERR_NOT_FOUND && why.kind != ERR_SYSTEM)
			add_once(&h->arena, &h->refusals, arena_strdup(&h->arena, why.cause));
		return NULL;
	}
	if (is_same_file(h->binary, candidate)) {
		elf_close(candidate);
		return NULL;
	}

	candidate->is_from_host = root ? root != h->search->root
				       : h->reach == REACH_ANYWHERE || below(DEBUG_DIR, path);

	const char *objection = h->objection ? h->objection(h, candidate) : NULL;
	if (objection) {
		add_once(&h->arena, &h->refusals,
			 arena_printf(&h->arena, "%s %s", candidate->path, objection));
	} else if (debugfile_has_dwarf(candidate) || h->wanted_id) {
		return candidate; /* an alternate file may hold strings alone */
	} else if (h->binary && !h->without_dwarf && elf_section_of_type(candidate, SHT_SYMTAB)) {
		h->without_dwarf = candidate;
		return NULL;
	}
	elf_close(candidate);
	return NULL;
}

static struct elf *try_under(struct hunt *h, const char *root)
{
	struct elf *found = NULL;

	for (size_t i = 0; i < h->paths.n && !found; i++)
		found = try_path(h, root, h->paths.at[i]);
	return found;
}

static struct elf *try_everywhere(struct hunt *h)
{
	struct elf *found = h->search->symfs ? try_under(h, h->search->symfs) : NULL;

	if (!found && h->search->root)
		found = try_under(h, h->search->root);
	return found ? found : try_under(h, NULL);
}

/* A debug file keeps the headers of the loaded sections, and an unstripped copy their bytes too. */
static bool has_same_section(const struct elf *a, const struct elf_section *x, const struct elf *b,
			     const struct elf_section *y)
{
	if (x->vaddr != y->vaddr || x->size != y->size || !str_equal(x->name, y->name))
		return false;
	return x->type != SHT_PROGBITS || y->type != SHT_PROGBITS ||
	       memcmp(a->file.at + x->offset, b->file.at + y->offset, x->size) == 0;
}

static bool has_same_sections(const struct elf *binary, const struct elf *debug)
{
	uint64_t compared = 0;
	size_t next = 0;

	for (size_t i = 0; i < binary->n_sections; i++) {
		const struct elf_section *section = &binary->sections[i];

		if (!(section->flags & SHF_ALLOC))
			continue;
		while (next < debug->n_sections && !(debug->sections[next].flags & SHF_ALLOC))
			next++;
		compared += section->type == SHT_PROGBITS ? section->size : 0;
		if (next == debug->n_sections || compared > binary->file.n ||
		    !has_same_section(binary, section, debug, &debug->sections[next++]))
			return false;
	}
	return true;
}

static bool has_same_layout(const struct elf *binary, const struct elf *debug)
{
	if (binary->entry != debug->entry || binary->type != debug->type)
		return false;
	if (binary->n_sections)
		return has_same_sections(binary, debug);
	for (size_t i = 0; i < binary->n_segments; i++) {
		const struct elf_segment *x = &binary->segments[i];
		const struct elf_segment *y = elf_segment_at(debug, x->vaddr);

		if (x->type == PT_LOAD && x->memory_size &&
		    (!y || x->vaddr != y->vaddr || x->memory_size != y->memory_size))
			return false;
	}
	return true;
}

static bool is_unstripped_copy(const struct elf *binary, const struct elf *candidate)
{
	const struct elf_section *text = elf_section(candidate, ".text");

	return binary->n_sections && text && text->type == SHT_PROGBITS &&
	       has_same_layout(binary, candidate);
}

static const char *other_build(struct hunt *h, const char *its_id, const char *wanted_id)
{
	return arena_printf(&h->arena, "belongs to another build: its build-id is %s, not %s",
			    its_id ? its_id : "absent", wanted_id ? wanted_id : "absent");
}

static const char *object_to_debug_file(struct hunt *h, struct elf *candidate)
{
	const struct elf *binary = h->binary;
	const char *id = binary->build_id, *its_id = candidate->build_id;

	if (candidate->arch != binary->arch)
		return "belongs to another build: it is for another processor";
	if (id && its_id)
		return str_equal(id, its_id) ? NULL : other_build(h, its_id, id);
	if (is_unstripped_copy(binary, candidate))
		return NULL;
	if (h->link_name)
		return crc32_update(0, candidate->file) == h->link_crc
			       ? NULL
			       : "belongs to another build: its CRC is not the one in "
				 ".gnu_debuglink";
	if (id)
		return other_build(h, its_id, id);
	if (!has_same_layout(binary, candidate))
		return "belongs to another build: its sections differ from the binary's";
	/* A small change often moves nothing, so only the user can vouch for such a file. */
	return h->search->debug_file ? NULL
				     : "may belong to another build: there is no build-id or CRC";
}

static void read_debug_link(struct hunt *h)
{
	struct cursor c = section_cursor(h->binary, ".gnu_debuglink");
	const char *name = path_base(cursor_string(&c));

	cursor_seek(&c, round_up(c.pos, 4));
	h->link_crc = cursor_u32(&c);
	if (!c.bad && *name && strlen(name) <= NAME_MAX)
		h->link_name = name;
}

static void add_paths_in_debug_dir(struct hunt *h, const char *path)
{
	if (h->link_name)
		ADD_PATH(h, DEBUG_DIR "%s/%s", folder_of(h, path), h->link_name);
	ADD_PATH(h, DEBUG_DIR "%s.debug", path);
	ADD_PATH(h, DEBUG_DIR "%s", path);
}

static void add_debug_file_paths(struct hunt *h, const char *path)
{
	add_build_id_paths(h, h->binary->build_id);
	if (h->link_name) {
		ADD_PATH(h, "%s/%s", folder_of(h, path), h->link_name);
		ADD_PATH(h, "%s/.debug/%s", folder_of(h, path), h->link_name);
	}
	if (*path == '/')
		add_paths_in_debug_dir(h, path);
	/* Where /lib is a link to /usr/lib, packages still file debug info under the old name. */
	if (str_starts(path, "/usr/lib") || str_starts(path, "/usr/bin/") ||
	    str_starts(path, "/usr/sbin/"))
		add_paths_in_debug_dir(h, path + strlen("/usr"));
}

/* --symfs may also hold an unstripped copy, at the binary's own path or at its top. */
static struct elf *try_copies_in_symfs(struct hunt *h, const char *path)
{
	const char *names[] = { path, arena_printf(&h->arena, "%s.debug", path), h->link_name };
	struct elf *found = NULL;

	for (size_t i = 0; i < COUNT(names) && names[i] && !found; i++) {
		found = try_path(h, h->search->symfs, names[i]);
		if (!found)
			found = try_path(h, h->search->symfs, path_base(names[i]));
	}
	return found;
}

/* Adds the files that were refused, and then the places, to the cause in `e`. */
static void describe_hunt(struct hunt *h, struct err *e)
{
	const char *roots[] = { h->search->symfs, h->search->root };
	size_t n_shown = notice_level() == NOTICE_VERBOSE ? h->paths.n : MIN(h->paths.n, 1);

	for (size_t i = 0; i < h->refusals.n; i++)
		err_format(e, e->kind, "%s\n  %s", e->cause, h->refusals.at[i]);
	for (size_t i = 0; i < n_shown; i++)
		err_format(e, e->kind, "%s\n  %s %s", e->cause, i ? "          " : "looked for",
			   h->paths.at[i]);
	if (n_shown < h->paths.n)
		err_format(e, e->kind, "%s and %zu more (-v names all)", e->cause,
			   h->paths.n - n_shown);
	for (size_t i = 0; i < COUNT(roots); i++)
		if (roots[i] && h->paths.n)
			err_format(e, e->kind, "%s\n  and under %s", e->cause, roots[i]);
}

static void explain_absence(struct hunt *h, const char *path, struct err *e)
{
	err_format(e, ERR_NOT_FOUND, "%s has no debug info", path);
	if (h->without_dwarf)
		err_format(e, e->kind, "%s\n  %s has only symbols", e->cause,
			   h->without_dwarf->path);
	describe_hunt(h, e);
	err_format_remedy(e, "build it with -g, install the debug package of this very version "
			     "(-dbgsym, -dbg or -debuginfo), or name the file with --debug-file");
}

static bool open_named(struct hunt *h, const char *path, struct elf **debug, struct err *e)
{
	struct elf *named = elf_open(h->search->debug_file, e);

	if (!named)
		return e->kind == ERR_PERMISSION
			       ? false
			       : err_remedy(e, "give --debug-file the debug file of %s", path);

	const char *objection = object_to_debug_file(h, named);
	if (!objection && !debugfile_has_dwarf(named) && !elf_section_of_type(named, SHT_SYMTAB))
		objection = "holds no debug info and no symbol table";
	if (objection) {
		err_set(e, ERR_BAD_FILE, "the debug file %s %s", named->path, objection);
		elf_close(named);
		return err_remedy(e, "use the debug file that was made with %s", path);
	}
	named->is_from_host = true;
	if (debugfile_has_dwarf(named))
		*debug = named;
	else
		h->without_dwarf = named;
	return true;
}

bool debugfile_find(struct elf *binary, const char *path, const struct debug_search *search,
		    struct elf **debug, struct err *e)
{
	struct hunt h = new_hunt(search);

	*debug = NULL;
	h.binary = binary;
	h.objection = object_to_debug_file;
	h.reach = h.search->root ? REACH_PLAIN_PATHS : REACH_ANYWHERE;
	read_debug_link(&h);

	bool ok = !h.search->debug_file || open_named(&h, path, debug, e);
	if (ok && !*debug && debugfile_has_dwarf(binary)) {
		*debug = binary;
	} else if (!h.search->debug_file) {
		add_debug_file_paths(&h, path_in_root(&h, path));
		*debug = try_everywhere(&h);
		if (!*debug && h.search->symfs)
			*debug = try_copies_in_symfs(&h, path_in_root(&h, path));
	}
	if (*debug) {
		elf_close(h.without_dwarf);
	} else if (ok) {
		explain_absence(&h, path, e);
		*debug = h.without_dwarf;
	}
	arena_free(&h.arena);
	return ok;
}

static const char *take_hex(struct hunt *h, struct cursor *c, uint64_t n)
{
	struct bytes id = cursor_bytes(c, MIN(n, MAX_ID_BYTES));
	char *hex = arena_alloc(&h->arena, 2 * id.n + 1);

	for (size_t i = 0; i < id.n; i++)
		snprintf(hex + 2 * i, 3, "%02x", id.at[i]);
	return hex;
}

/* DWARF 5, section 7.3.6. Gives the checksum, if the file is on the asked side of the link. */
static const char *read_debug_sup(struct hunt *h, struct elf *elf, bool is_supplement,
				  const char **name)
{
	struct cursor c = section_cursor(elf, ".debug_sup");

	cursor_u16(&c);
	bool side = cursor_u8(&c);
	*name = cursor_string(&c);
	const char *checksum = take_hex(h, &c, cursor_uleb(&c));
	return !c.bad && side == is_supplement ? checksum : NULL;
}

static const char *object_to_alternate(struct hunt *h, struct elf *candidate)
{
	const char *name, *id = read_debug_sup(h, candidate, true, &name);

	if (!id)
		id = candidate->build_id;
	return id && str_equal(id, h->wanted_id) ? NULL : other_build(h, id, h->wanted_id);
}

/* Where an open file may lie in its root: where it was asked for, and where its links led. */
static void find_homes(struct hunt *h, const struct elf *elf, struct strings *homes)
{
	const char *paths[] = { real_path_of(h, elf->fd), elf->path };

	for (size_t i = *paths[0] ? 0 : 1; i < COUNT(paths); i++) {
		const char *inside = below(h->search->symfs, paths[i]);

		add_once(&h->arena, homes, inside ? inside : path_in_root(h, paths[i]));
	}
}

static bool is_contained(const struct hunt *h, const struct elf *elf)
{
	return h->search->root && !elf->is_from_host;
}

static void add_alternate_paths(struct hunt *h, const struct elf *debug, const char *name)
{
	struct strings homes = { 0 };

	find_homes(h, debug, &homes);
	if (*name == '/')
		ADD_PATH(h, "%s", name);
	for (size_t i = 0; i < homes.n; i++) {
		const char *home = homes.at[i], *tree = strstr(home, DEBUG_DIR "/");

		if (*name != '/')
			ADD_PATH(h, "%s/%s", folder_of(h, home), name);
		else if (tree) /* a package that was unpacked rather than installed */
			ADD_PATH(h, "%.*s%s", (int)(tree - home), home, name);
		ADD_PATH(h, "%s/%s", folder_of(h, home), path_base(name));
	}
	add_build_id_paths(h, h->wanted_id);
}

struct elf *debugfile_find_alternate(struct elf *debug, const struct debug_search *search,
				     struct err *e)
{
	struct hunt h = new_hunt(search);
	struct cursor link = section_cursor(debug, ".gnu_debugaltlink");
	const char *name = cursor_string(&link);
	struct elf *found = NULL;

	h.objection = object_to_alternate;
	h.reach = is_contained(&h, debug) ? REACH_DEBUG_DIR : REACH_ANYWHERE;
	h.wanted_id = link.bad ? read_debug_sup(&h, debug, false, &name)
			       : take_hex(&h, &link, cursor_left(&link));
	*e = (struct err){ ERR_NONE };
	if (h.wanted_id) {
		add_alternate_paths(&h, debug, name);
		found = try_everywhere(&h);
	}
	if (h.wanted_id && !found) {
		err_format(e, ERR_NOT_FOUND, "part of the debug info of %s lies in %s, which %s",
			   debug->path, name, h.refusals.n ? "cannot be used" : "is missing");
		describe_hunt(&h, e);
		err_format_remedy(e, "install the whole debug package, or copy that file beside %s",
				  debug->path);
	}
	arena_free(&h.arena);
	return found;
}

struct elf *debugfile_find_package(const struct elf *debug, const char *path,
				   const struct debug_search *search)
{
	struct hunt h = new_hunt(search);
	struct strings homes = { 0 };

	path = path_in_root(&h, path);
	ADD_PATH(&h, "%s.dwp", path);
	find_homes(&h, debug, &homes);
	for (size_t i = 0; i < homes.n; i++) {
		const char *home = homes.at[i];

		ADD_PATH(&h, "%s.dwp", home);
		ADD_PATH(&h, "%s/%s.dwp", folder_of(&h, home), path_base(path));
	}
	if (*path == '/')
		ADD_PATH(&h, DEBUG_DIR "%s.dwp", path);
	h.reach = is_contained(&h, debug) ? REACH_DEBUG_DIR : REACH_ANYWHERE;

	struct elf *found = try_everywhere(&h);
	arena_free(&h.arena);
	return found;
}

struct elf *debugfile_find_dwo(const char *path, const char *comp_dir, const char *dwo_name,
			       const struct debug_search *search)
{
	struct hunt h = new_hunt(search);
	const char *folder = folder_of(&h, path_in_root(&h, path));

	if (*dwo_name == '/') {
		ADD_PATH(&h, "%s", dwo_name);
	} else {
		if (comp_dir && *comp_dir == '/')
			ADD_PATH(&h, "%s/%s", comp_dir, dwo_name);
		else if (comp_dir && *comp_dir)
			ADD_PATH(&h, "%s/%s/%s", folder, comp_dir, dwo_name);
		ADD_PATH(&h, "%s/%s", folder, dwo_name);
	}
	ADD_PATH(&h, "%s/%s", folder, path_base(dwo_name));
	if (h.search->debug_file)
		ADD_PATH(&h, "%s/%s", folder_of(&h, h.search->debug_file), path_base(dwo_name));
	if (h.search->root && !h.search->debug_file)
		h.reach = str_ends(dwo_name, ".dwo") ? REACH_PLAIN_PATHS : REACH_DEBUG_DIR;

	struct elf *found = try_everywhere(&h);
	arena_free(&h.arena);
	return found;
}
