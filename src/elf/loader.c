#include "elf/loader.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "elf/open_in_root.h"

#define DEFAULT_PATH "/usr/local/bin:/bin:/usr/bin"
#define SCRIPT_LINE 256 /* as much as the kernel reads */
#define MAX_SCRIPT_DEPTH 5
#define MAX_OBJECTS 2048
#define MAX_TRIES 500000
#define MAX_FOLDERS 1024 /* in one list */
#define MAX_CONFIG_SIZE (64 << 20)

#define CACHE_MAGIC "glibc-ld.so.cache1.1"
#define CACHE_HEADER 48
#define OLD_CACHE_MAGIC "ld.so-1.7.0"
#define OLD_CACHE_ENTRY 12

/* `keep_empty` gives an empty item its meaning in a search path: the current folder. */
static struct strings split(const char *list, const char *separators, bool keep_empty,
			    struct arena *a)
{
	struct strings items = { 0 };

	for (bool more = list && *list; more && items.n < MAX_FOLDERS;) {
		size_t length = strcspn(list, separators);

		if (length || keep_empty)
			*ARENA_PUSH(a, &items) =
				length ? arena_strndup(a, list, MIN(length, PATH_MAX)) : ".";
		more = list[length];
		list += length + 1;
	}
	return items;
}

const char *loader_find_command(const char *name, struct arena *a)
{
	const char *list = getenv("PATH");
	struct stat st;

	if (strchr(name, '/'))
		return name;

	struct strings folders = split(list ? list : DEFAULT_PATH, ":", true, a);
	for (size_t i = 0; i < folders.n; i++) {
		const char *path = arena_printf(a, "%s/%s", folders.at[i], name);

		if (stat(path, &st) == 0 && S_ISREG(st.st_mode) && access(path, X_OK) == 0)
			return path;
	}
	return NULL;
}

static const char *command_after_env(const struct strings *words, struct arena *a)
{
	for (size_t i = 1; i < words->n; i++) {
		const char *word = words->at[i];

		if (str_starts(word, "-S"))
			word += 2;
		if (str_equal(word, "-u") || str_equal(word, "-C"))
			i++;
		else if (*word && *word != '-' && !strchr(word, '='))
			return loader_find_command(word, a);
	}
	return NULL;
}

/* NULL if `path` is no script. */
static const char *interpreter_of(const char *path, struct arena *a)
{
	char line[SCRIPT_LINE + 1] = "";
	int fd = rooted_open(NULL, path);

	if (fd < 0)
		return NULL;
	ssize_t got = read(fd, line, SCRIPT_LINE);
	close(fd);
	if (got < 2 || !str_starts(line, "#!"))
		return NULL;
	line[strcspn(line, "\n")] = '\0';

	struct strings words = split(line + 2, " \t", false, a);
	if (!words.n)
		return NULL;

	const char *command =
		str_equal(path_base(words.at[0]), "env") ? command_after_env(&words, a) : NULL;
	return command ? command : words.at[0];
}

const char *loader_program_of(const char *path, struct arena *a)
{
	for (unsigned depth = 0; depth < MAX_SCRIPT_DEPTH; depth++) {
		const char *interpreter = interpreter_of(path, a);

		if (!interpreter)
			break;
		path = interpreter;
	}
	return path;
}

struct cache {
	struct bytes strings;
	struct cursor entries;
};

/* Before glibc 2.32 the file starts with a table in an older format. */
static struct cache read_cache(struct arena *a)
{
	size_t size = 0;
	const char *file = file_read(a, "/etc/ld.so.cache", MAX_CONFIG_SIZE, &size);
	struct cursor c = cursor_over(file, file ? size : 0);

	if (file && str_starts(file, OLD_CACHE_MAGIC)) {
		cursor_take(&c, sizeof(OLD_CACHE_MAGIC));
		cursor_take(&c, (uint64_t)cursor_u32(&c) * OLD_CACHE_ENTRY);
		cursor_seek(&c, round_up(c.pos, 8));
	}

	struct bytes rest = cursor_bytes(&c, cursor_left(&c));
	if (!rest.n || !str_starts((const char *)rest.at, CACHE_MAGIC))
		return (struct cache){ 0 };
	c = cursor_at(rest, strlen(CACHE_MAGIC));
	uint64_t n = cursor_u32(&c);
	cursor_seek(&c, CACHE_HEADER);
	return (struct cache){ elf_string_table(rest), cursor_sub(&c, n * 24) };
}

struct cached {
	const char *name, *path;
	bool is_for_some_processors;
};

static bool next_cached(struct cache *cache, struct cached *entry)
{
	if (!cursor_left(&cache->entries))
		return false;
	cursor_u32(&cache->entries); /* flags: the file itself tells its machine */
	entry->name = elf_string(cache->strings, cursor_u32(&cache->entries));
	entry->path = elf_string(cache->strings, cursor_u32(&cache->entries));
	cursor_u32(&cache->entries);
	entry->is_for_some_processors = cursor_u64(&cache->entries) != 0;
	return true;
}

/* Before glibc 2.37 these count too, nested in this order. */
static const char *const old_subfolders[] = { "tls",      "haswell", "xeon_phi", "aarch64",
					      "avx512_1", "x86_64",  "x86_64",   "atomics" };

static void add_if_present(const char *path, struct arena *a, struct strings *paths)
{
	for (size_t i = 0; i < paths->n; i++)
		if (str_equal(paths->at[i], path))
			return;
	if (access(path, F_OK) == 0)
		*ARENA_PUSH(a, paths) = path;
}

static void add_old_builds(const char *folder, size_t first, const char *name, struct arena *a,
			   struct strings *paths)
{
	for (size_t i = first; i < COUNT(old_subfolders); i++) {
		const char *subfolder = arena_printf(a, "%s/%s", folder, old_subfolders[i]);

		if (access(subfolder, F_OK) == 0) {
			add_old_builds(subfolder, i + 1, name, a, paths);
			add_if_present(arena_printf(a, "%s/%s", subfolder, name), a, paths);
		}
	}
}

void loader_processor_builds(const char *folder, const char *name, struct arena *a,
			     struct strings *paths)
{
	for (unsigned level = 4; level >= 2; level--)
		add_if_present(
			arena_printf(a, "%s/glibc-hwcaps/x86-64-v%u/%s", folder, level, name), a,
			paths);
	add_old_builds(folder, 0, name, a, paths);
}

static const char *default_folders(const struct arch *arch, struct arena *a)
{
	return arena_printf(a, "/lib/%s-linux-gnu:/usr/lib/%s-linux-gnu:%s", arch->name, arch->name,
			    "/lib64:/usr/lib64:/lib:/usr/lib");
}

static struct elf *open_library(const char *path, const struct arch *arch)
{
	struct err ignored;
	struct elf *elf = elf_open(path, &ignored);

	if (elf && elf->arch == arch && elf->type == ET_DYN && !elf->is_debug_file)
		return elf;
	elf_close(elf);
	return NULL;
}

/* A loaded file. What is needed of it is copied, so that few files are open at once. */
struct loaded_object {
	const char *path;
	struct strings needed, rpath, runpath;
	bool has_runpath;
	const struct loaded_object *loader;
	struct loaded_object *next;
};

struct loading {
	struct arena arena;
	const struct arch *arch;
	const char *interpreter;
	bool is_musl;
	struct strings from_environment, defaults;
	struct cache cache;
	struct hash names, files; /* what is loaded already */
	struct loaded_object *last;
	unsigned n_objects, tries;
};

static bool take_variable(const char **text, const char *name)
{
	bool has_braces = (*text)[1] == '{';
	const char *at = *text + 1 + has_braces;

	if (**text != '$' || !str_starts(at, name))
		return false;
	at += strlen(name);
	if (has_braces ? *at != '}' : isalnum((unsigned char)*at) || *at == '_')
		return false;
	*text = at + has_braces;
	return true;
}

/* Replaces $ORIGIN, $PLATFORM and $LIB. "" if that makes it too long for a path. */
static const char *expand(struct loading *l, const char *text, const char *origin)
{
	char path[PATH_MAX];
	size_t n = 0;

	while (*text) {
		char letter[2] = { *text };
		const char *piece = letter;

		if (take_variable(&text, "ORIGIN"))
			piece = origin;
		else if (take_variable(&text, "PLATFORM"))
			piece = l->arch->name;
		else if (take_variable(&text, "LIB"))
			piece = access(l->defaults.at[0], F_OK) ? "lib64" : l->defaults.at[0] + 1;
		else
			text++;
		if (strlen(piece) >= sizeof(path) - n)
			return "";
		n = (size_t)(stpcpy(path + n, piece) - path);
	}
	return arena_strndup(&l->arena, n ? path : "", n);
}

static struct strings search_path(struct loading *l, const char *list, const char *origin)
{
	struct strings folders = split(list, ":", true, &l->arena);

	for (size_t i = 0; i < folders.n; i++)
		folders.at[i] = expand(l, folders.at[i], origin);
	return folders;
}

static const char *origin_of(const char *path, struct arena *a)
{
	const char *slash = strrchr(path, '/');

	return slash ? arena_strndup(a, path, (size_t)(slash - path)) : ".";
}

/* Gives the earlier object if the file is loaded already. */
static struct loaded_object *add_object(struct loading *l, const struct elf *elf, const char *path,
					const struct loaded_object *loader)
{
	const uint64_t identity[] = { elf->device, elf->inode };
	void **known = hash_put(&l->files, identity, sizeof(identity));

	if (*known)
		return *known;

	struct loaded_object *object = *known = ARENA_NEW(&l->arena, struct loaded_object);
	const char *origin = origin_of(path, &l->arena);
	object->path = arena_strdup(&l->arena, path);
	object->loader = loader;
	object->has_runpath = elf->runpath;
	object->runpath = search_path(l, elf->runpath, origin);
	object->rpath = search_path(l, elf->runpath ? NULL : elf->rpath, origin);
	for (size_t i = 0; i < elf->needed.n; i++)
		*ARENA_PUSH(&l->arena, &object->needed) = expand(l, elf->needed.at[i], origin);
	if (elf->soname)
		*hash_put_str(&l->names, elf->soname) = object;
	if (l->last)
		l->last->next = object;
	l->last = object;
	l->n_objects++;
	return object;
}

static bool is_exhausted(const struct loading *l)
{
	return l->n_objects >= MAX_OBJECTS || l->tries >= MAX_TRIES;
}

static bool load_file(struct loading *l, const char *path, const struct loaded_object *loader)
{
	struct elf *elf = open_library(path, l->arch);

	l->tries++;
	if (!elf)
		return false;
	add_object(l, elf, path, loader);
	elf_close(elf);
	return true;
}

static bool load_from(struct loading *l, const struct strings *folders, const char *name,
		      const struct loaded_object *loader)
{
	bool found = false;

	for (size_t i = 0; i < folders->n && !found && !is_exhausted(l); i++) {
		struct arena a = { 0 };
		struct strings builds = { 0 };

		if (!*folders->at[i])
			continue;
		if (!l->is_musl) {
			loader_processor_builds(folders->at[i], name, &a, &builds);
			l->tries += COUNT(old_subfolders);
		}
		for (size_t j = 0; j < builds.n; j++)
			load_file(l, builds.at[j], loader);
		found = load_file(l, arena_printf(&a, "%s/%s", folders->at[i], name), loader);
		arena_free(&a);
	}
	return found;
}

static bool load_as_glibc(struct loading *l, const char *name, const struct loaded_object *loader)
{
	struct cache cache = l->cache;
	struct cached entry;

	if (l->interpreter && str_equal(name, path_base(l->interpreter)))
		return load_file(l, l->interpreter, loader);
	for (const struct loaded_object *o = loader; o && !loader->has_runpath; o = o->loader)
		if (load_from(l, &o->rpath, name, loader))
			return true;
	if (load_from(l, &l->from_environment, name, loader) ||
	    load_from(l, &loader->runpath, name, loader))
		return true;
	while (next_cached(&cache, &entry))
		if (str_equal(entry.name, name) && load_file(l, entry.path, loader) &&
		    !entry.is_for_some_processors)
			return true;
	return load_from(l, &l->defaults, name, loader);
}

/* musl's loader is its C library too. It has no cache, and takes a runpath for an rpath. */
static bool load_as_musl(struct loading *l, const char *name, const struct loaded_object *loader)
{
	static const char *const built_in[] = { "libc.",  "libm.",    "libdl.",  "libpthread.",
						"librt.", "libutil.", "libxnet." };

	for (size_t i = 0; i < COUNT(built_in); i++)
		if (str_starts(name, built_in[i]))
			return load_file(l, l->interpreter, loader);
	if (load_from(l, &l->from_environment, name, loader))
		return true;
	for (const struct loaded_object *o = loader; o; o = o->loader)
		if (load_from(l, o->has_runpath ? &o->runpath : &o->rpath, name, loader))
			return true;

	const char *config = arena_printf(&l->arena, "/etc/ld-musl-%s.path", l->arch->name);
	const char *list = file_read(&l->arena, config, MAX_CONFIG_SIZE, NULL);
	struct strings folders =
		split(list ? list : "/lib:/usr/local/lib:/usr/lib", ":\n", false, &l->arena);
	return load_from(l, &folders, name, loader);
}

static void load_all(struct loading *l, struct strings names, const struct loaded_object *loader)
{
	for (size_t i = 0; i < names.n && !is_exhausted(l); i++) {
		const char *name = names.at[i];

		if (hash_get_str(&l->names, name))
			continue;
		if (strchr(name, '/')
			    ? load_file(l, name, loader)
			    : (l->is_musl ? load_as_musl : load_as_glibc)(l, name, loader))
			*hash_put_str(&l->names, name) = l->last;
	}
}

void loader_needed(const struct elf *program, struct arena *a, struct strings *paths)
{
	struct loading l = { .arch = program->arch, .interpreter = program->interpreter };
	struct arena *scratch = &l.arena;
	char real[PATH_MAX];

	if (!program->interpreter && !program->is_library)
		return;

	const char *path = realpath(program->path, real) ? real : program->path;
	l.is_musl = l.interpreter && str_starts(path_base(l.interpreter), "ld-musl-");
	l.defaults = split(default_folders(l.arch, scratch), ":", false, scratch);
	l.from_environment = search_path(&l, getenv("LD_LIBRARY_PATH"), origin_of(path, scratch));
	l.cache = read_cache(scratch);

	const struct loaded_object *root = add_object(&l, program, path, NULL);
	const char *preload =
		l.is_musl ? NULL : file_read(scratch, "/etc/ld.so.preload", MAX_CONFIG_SIZE, NULL);
	load_all(&l, split(getenv("LD_PRELOAD"), ": ", false, scratch), root);
	load_all(&l, split(preload, ": \t\n", false, scratch), root);
	for (const struct loaded_object *o = root; o; o = o->next)
		load_all(&l, o->needed, o);
	if (l.interpreter)
		load_file(&l, l.interpreter, root);

	for (const struct loaded_object *o = root->next; o; o = o->next)
		*ARENA_PUSH(a, paths) = arena_strdup(a, o->path);
	hash_free(&l.names);
	hash_free(&l.files);
	arena_free(scratch);
}

static bool is_library_suffix(const char *text)
{
	return str_equal(text, ".so") || str_starts(text, ".so.");
}

static bool shortens(const char *name, const char *file)
{
	if (!*name || !str_starts(file, name))
		return false;

	const char *rest = file + strlen(name);
	if (strstr(name, ".so") && *rest == '.')
		return true;
	if (*rest == '-' && isdigit((unsigned char)rest[1])) {
		const char *suffix = rest + strspn(rest + 1, "0123456789.");

		return is_library_suffix(suffix);
	}
	return is_library_suffix(rest);
}

bool loader_name_matches(const char *name, const char *path)
{
	const char *file = path_base(path);

	return str_equal(name, file) || shortens(name, file) ||
	       (str_starts(file, "lib") && shortens(name, file + strlen("lib")));
}

static bool is_host_library(const char *path)
{
	struct elf *elf = open_library(path, arch_host());
	bool is_library = elf && elf->is_library;

	elf_close(elf);
	return is_library;
}

/* Of several matches in one folder, the latest version. */
static const char *find_in_folders(const char *list, const char *name, struct arena *a)
{
	struct strings folders = split(list, ":", true, a);
	const char *best = NULL;

	for (size_t i = 0; i < folders.n && !best; i++) {
		DIR *dir = opendir(folders.at[i]);

		if (!dir)
			continue;
		for (const struct dirent *entry = readdir(dir); entry; entry = readdir(dir)) {
			if (!loader_name_matches(name, entry->d_name))
				continue;

			const char *path = arena_printf(a, "%s/%s", folders.at[i], entry->d_name);
			if ((!best || strverscmp(path, best) > 0) && is_host_library(path))
				best = path;
		}
		closedir(dir);
	}
	return best;
}

const char *loader_find_installed(const char *name, struct arena *a)
{
	struct arena scratch = { 0 };
	struct cache cache = read_cache(&scratch);
	const char *found = find_in_folders(getenv("LD_LIBRARY_PATH"), name, &scratch);
	struct cached entry;

	while (!found && next_cached(&cache, &entry))
		if (!entry.is_for_some_processors && loader_name_matches(name, entry.name) &&
		    is_host_library(entry.path))
			found = entry.path;
	if (!found)
		found = find_in_folders(default_folders(arch_host(), &scratch), name, &scratch);
	if (found)
		found = arena_strdup(a, found);
	arena_free(&scratch);
	return found;
}
