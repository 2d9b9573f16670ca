#include "check.h"
#include "demangle/clone_suffix.h"
#include "site/name_match.h"

#define STRING "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >"

TEST(names)
{
	static const struct {
		const char *wanted, *name;
		enum name_match match;
		bool is_glob;
	} rows[] = {
		{ "a::B::f", "a::B::f", SPELLING_WHOLE },
		{ "B::f", "a::B::f", SPELLING_TAIL },
		{ "::B::f", "a::B::f", SPELLING_NONE },
		{ "B::f", "a::AB::f", SPELLING_NONE },
		{ "a::f", "a::(anonymous namespace)::f[abi:cxx11]", SPELLING_WHOLE },
		{ "B::f", "B<a::C, 3>::f<int>", SPELLING_WHOLE },
		{ "B<unsigned long,3>::f", "B<long unsigned int, 3ul>::f", SPELLING_WHOLE },
		{ "B<int>::f", "B<long>::f", SPELLING_NONE },
		{ "std::vector<int>::at", "std::vector<int, std::allocator<int> >::at",
		  SPELLING_WHOLE },
		{ "std::string::append", STRING "::append", SPELLING_WHOLE },
		{ "operator<", "B::operator<<", SPELLING_NONE },
		{ "operator ()", "B::operator()", SPELLING_TAIL },
		{ "m::T::f", "<m::T as n::Trait>::f", SPELLING_WHOLE },
		{ "T::f", "n::<impl n::Trait for m::T>::f", SPELLING_TAIL },
		{ "m::f::<u8>", "m::f<u8>", SPELLING_WHOLE },
		{ "B::*", "a::B::f", SPELLING_TAIL, true },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct name_pattern wanted =
			name_match_parse(rows[i].wanted, rows[i].is_glob, &t->arena);

		CHECK_EQ(t, rows[i].wanted, name_match(&wanted, rows[i].name, &t->arena),
			 rows[i].match);
	}
}

TEST(go_packages_with_a_dot)
{
	static const struct {
		const char *wanted;
		enum name_match match;
	} rows[] = {
		{ "gopkg.in/yaml.v3.Marshal", SPELLING_WHOLE },
		{ "gopkg.in/yaml%2ev3.Marshal", SPELLING_WHOLE },
		{ "yaml.v3.Marshal", SPELLING_TAIL },
		{ "gopkg.in/yaml.v2.Marshal", SPELLING_NONE },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct name_pattern wanted = name_match_parse(rows[i].wanted, false, &t->arena);

		CHECK_EQ(t, rows[i].wanted,
			 name_match_go(&wanted, "gopkg.in/yaml%2ev3.Marshal", &t->arena),
			 rows[i].match);
	}
}

TEST(parameters)
{
	static const struct {
		const char *wanted, *params;
		bool matches;
	} rows[] = {
		{ "f(const char *)", "(char const*)", true },
		{ "f(char *)", "(char const*)", false },
		{ "f(const int, unsigned)", "(int, unsigned int)", true },
		{ "f(void)", "() const", true },
		{ "f() const", "()", false },
		{ "f(int)", "(int, int)", false },
		{ "f(const std::string &, std::size_t)", "(" STRING " const&, unsigned long)",
		  true },
		{ "operator()(int)", "(int)", true },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct name_pattern wanted = name_match_parse(rows[i].wanted, false, &t->arena);

		if (CHECK(t, rows[i].wanted, wanted.params))
			CHECK_EQ(t, rows[i].wanted,
				 name_match_params(&wanted, rows[i].params, &t->arena),
				 rows[i].matches);
	}
}

TEST(linker_names)
{
	CHECK_EQ(t, "clone", clone_suffix_parse("bill.constprop.0.isra.0").length, 4);
	CHECK(t, "renamed", !clone_suffix_parse("bill.lto_priv.0").is_clone);
	CHECK(t, "clone of a part", clone_suffix_parse("bill.part.0.isra.0").is_part);
	CHECK_EQ(t, "cold part of a part", clone_suffix_parse("bill.part.0.cold").owner_length, 11);
	CHECK(t, "deleting destructor", clone_suffix_wraps("_ZN1AD0Ev", "_ZN1AD2Ev"));
	CHECK(t, "not the other way", !clone_suffix_wraps("_ZN1AD2Ev", "_ZN1AD0Ev"));
	CHECK(t, "another class", !clone_suffix_wraps("_ZN1AD0Ev", "_ZN1BD2Ev"));
}

/* Names come from files that anyone may have written. */
TEST(random_names_match_themselves)
{
	static const char *const pieces[] = { "<", ">",   "(",        ")",      "::",    " ",
					      "a", ",",   "const",    "<impl ", " as ",  "[abi:",
					      "]", "int", "operator", ">::",    " for ", "*" };

	for (int round = 0; round < 5000; round++) {
		const char *name = "";

		for (uint64_t n = test_random(t) % 10; n; n--)
			name = arena_printf(&t->arena, "%s%s", name,
					    pieces[test_random(t) % COUNT(pieces)]);

		struct name_pattern wanted = name_match_parse(name, false, &t->arena);
		CHECK(t, name, name_match_base(name, round & 1, &t->arena));
		name_match(&wanted, arena_printf(&t->arena, "%s::f", name), &t->arena);
		CHECK_EQ(t, name, name_match(&wanted, wanted.name, &t->arena), SPELLING_WHOLE);
	}
}
