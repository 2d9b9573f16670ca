#include "demangle/clone_suffix.h"

enum suffix_kind {
	RENAMED,
	CLONE,
	PART,
	COLD
};

static const struct {
	const char *word;
	enum suffix_kind kind;
} suffixes[] = {
	{ "lto_priv", RENAMED },   { "llvm", RENAMED },      { "__uniq", RENAMED },
	{ "localalias", RENAMED }, { "isra", CLONE },        { "constprop", CLONE },
	{ "clone", CLONE },        { "specialized", CLONE }, { "argprom", CLONE },
	{ "argelim", CLONE },      { "retelim", CLONE },     { "part", PART },
	{ "cold", COLD },          { "__part", COLD },       { "eh", COLD },
};

static bool take_suffix(const char *word, size_t n, size_t dot, struct symname *out)
{
	if (n && strspn(word, "0123456789") >= n)
		return true;
	for (size_t i = 0; i < COUNT(suffixes); i++) {
		if (strlen(suffixes[i].word) != n || strncmp(word, suffixes[i].word, n) != 0)
			continue;
		out->is_clone |= suffixes[i].kind == CLONE || suffixes[i].kind == PART;
		out->is_part |= suffixes[i].kind == PART;
		if (suffixes[i].kind == COLD) {
			out->is_cold = true;
			out->owner_length = dot;
		}
		return true;
	}
	return false;
}

static bool is_thunk(const char *name)
{
	if (str_starts(name, "_ZT"))
		return name[3] == 'h' || name[3] == 'v' || name[3] == 'c';
	return str_starts(name, "__x86_indirect_") || str_starts(name, "__x86_return_thunk") ||
	       str_starts(name, "__llvm_retpoline_") || str_ends(name, "_veneer") ||
	       (str_starts(name, "__AArch64") && strstr(name, "Thunk_")) ||
	       str_ends(name, "$plt") || str_ends(name, "$pltgot");
}

struct symname clone_suffix_parse(const char *name)
{
	struct symname out = { .length = strlen(name), .is_thunk = is_thunk(name) };

	for (const char *dot; (dot = memrchr(name, '.', out.length)) && dot != name;) {
		size_t at = (size_t)(dot - name);

		if (!take_suffix(dot + 1, out.length - at - 1, at, &out))
			break;
		out.length = at;
	}
	return out;
}

/* The Itanium ABI numbers them from the outside in: deleting, complete, base. */
bool clone_suffix_wraps(const char *outer, const char *inner)
{
	size_t n = clone_suffix_parse(outer).length, i = 0;

	if (!str_starts(outer, "_Z") || clone_suffix_parse(inner).length != n)
		return false;
	while (i < n && outer[i] == inner[i])
		i++;
	if (i == n || i < 2 || (outer[i - 1] != 'C' && outer[i - 1] != 'D'))
		return false;
	return outer[i] >= '0' && outer[i] < inner[i] && inner[i] <= '4' &&
	       strncmp(outer + i + 1, inner + i + 1, n - i - 1) == 0;
}
