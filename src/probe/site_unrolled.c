/* site_unrolled.c - tells apart the turns of a loop that was unrolled in full, where the line table
 * does not. The loop's counter is then a different constant in each turn. */
#include "base/hash.h"
#include "dwarf/scopes.h"
#include "probe/site_private.h"

#define MAX_ADDRESSES 1024

static bool is_constant(struct bytes expression)
{
	if (expression.n < 2 || expression.at[expression.n - 1] != DW_OP_stack_value)
		return false;

	unsigned operation = expression.at[0];
	return (operation >= DW_OP_const1u && operation <= DW_OP_consts) ||
	       (operation >= DW_OP_lit0 && operation < DW_OP_reg0);
}

/* A number that stands for the variable's constant at `vaddr`; 0 if it has none there. */
static uint64_t constant_at(const struct location_list *locations, uint64_t vaddr)
{
	for (const struct location *l = locations->at; l < locations->at + locations->n; l++)
		if (vaddr >= l->range.start && vaddr < l->range.end && is_constant(l->expression))
			return hash_bytes(l->expression.at, l->expression.n) | 1;
	return 0;
}

/* If `variable` counts turns at these addresses, mixes its values into `turns`. */
static bool mix_in_counter(const struct die *variable, size_t fewest, const uint64_t *addresses,
			   size_t n, uint64_t *turns, struct arena *a)
{
	struct location_list locations = { 0 };
	size_t n_values = 0;

	if (!ranges_locations(variable, DW_AT_location, a, &locations) || locations.n < fewest)
		return false;
	uint64_t *values = arena_array(a, n, sizeof(*values));
	for (size_t i = 0; i < n; i++) {
		values[i] = constant_at(&locations, addresses[i]);
		n_values += values[i] && (!i || values[i] != values[i - 1]);
	}
	if (n_values < fewest || !values[0])
		return false;
	for (size_t i = 0; i < n; i++)
		turns[i] = values[i] && turns[i] ? (turns[i] * 31 + values[i]) | 1 : 0;
	return true;
}

static bool find_turns(const struct die_list *scopes, uint32_t line, const uint64_t *addresses,
		       size_t n, uint64_t *turns, struct arena *a)
{
	bool found = false;

	for (const struct die *scope = scopes->at; scope < scopes->at + scopes->n; scope++) {
		struct die_list variables = { 0 };
		bool is_own = scope >= site_innermost_function(scopes);
		/* Outside a for statement, two constants may be mere assignments. */
		size_t fewest = site_is_function(scope) ? 3 : 2;
		uint64_t declared_at;

		scopes_variables(scope, a, &variables);
		for (size_t i = 0; i < variables.n; i++)
			if (die_number(&variables.at[i], DW_AT_decl_line, &declared_at) &&
			    (!is_own || declared_at < line))
				found |= mix_in_counter(&variables.at[i], fewest, addresses, n,
							turns, a);
	}
	return found;
}

size_t site_one_per_turn(const struct die_list *scopes, uint32_t line, uint64_t *addresses,
			 size_t n)
{
	struct arena scratch = { 0 };
	struct hash seen = { 0 };
	size_t n_kept = 0;

	if (n < 2 || n > MAX_ADDRESSES)
		return 0;
	uint64_t *turns = arena_array(&scratch, n, sizeof(*turns));
	for (size_t i = 0; i < n; i++)
		turns[i] = 1;

	bool found = find_turns(scopes, line, addresses, n, turns, &scratch);
	for (size_t i = 0; found && i < n; i++) {
		void **slot = hash_put_u64(&seen, turns[i]);

		if (turns[i] && !*slot)
			addresses[n_kept++] = addresses[i];
		*slot = &seen;
	}
	hash_free(&seen);
	arena_free(&scratch);
	return n_kept;
}
