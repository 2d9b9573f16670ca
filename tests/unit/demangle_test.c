#include "demangle/demangle.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/out.h"
#include "check.h"

static const struct {
	const char *symbol, *full, *name, *params, *base;
} rows[] = {
	{ "_Z1fv", "f()", "f", "()", "f" },
	{ "_ZN2ns5countE", "ns::count", "ns::count", "", "count" },
	{ "_ZL5count.0", "count [clone .0]", "count", "", "count" },
	{ "_ZNK2ns3BoxIiE3getEiPKc", "ns::Box<int>::get(int, char const*) const",
	  "ns::Box<int>::get", "(int, char const*) const", "get" },
	{ "_Z3maxIlET_S0_S0_", "long max<long>(long, long)", "max<long>", "(long, long)", "max" },
	{ "_Z4pickIiEPFvT_Ec", "void (*pick<int>(char))(int)", "pick<int>", "(char)", "pick" },
	{ "_ZN3BoxI4ItemEC2Ev", "Box<Item>::Box()", "Box<Item>::Box", "()", "Box" },
	{ "_ZN3BoxD0Ev", "Box::~Box()", "Box::~Box", "()", "~Box" },
	{ "_ZN1AlsIiEEvT_", "void A::operator<< <int>(int)", "A::operator<< <int>", "(int)",
	  "operator<<" },
	{ "_ZN1AcvT_IiEEv", "A::operator int<int>()", "A::operator int<int>", "()",
	  "operator int" },
	{ "_ZN1A4nameB5cxx11Ev", "A::name[abi:cxx11]()", "A::name[abi:cxx11]", "()", "name" },
	{ "_Z1fi.isra.0.cold", "f(int) [clone .isra.0] [clone .cold]", "f", "(int)", "f" },
	{ "_ZZ1fiENKUlcE0_clEc", "f(int)::{lambda(char)#2}::operator()(char) const",
	  "f(int)::{lambda(char)#2}::operator()", "(char) const", "operator()" },
	{ "_Z1fIJRicEEvDpOT_", "void f<int&, char>(int&, char&&)", "f<int&, char>",
	  "(int&, char&&)", "f" },
	{ "_Z1fIiEv1BIXsr1A1xEE", "void f<int>(B<A::x>)", "f<int>", "(B<A::x>)", "f" },
	{ "_Z1fIiEv1BIXsr1AE1xEE", "void f<int>(B<A::x>)", "f<int>", "(B<A::x>)", "f" },
	{ "_Z1gIZ1fIiEvRT_E1XEvS2_", "void g<f<int>(int&)::X>(f<int>(int&)::X&)",
	  "g<f<int>(int&)::X>", "(f<int>(int&)::X&)", "g" },
	{ "_ZThn8_N1A1fEi", "non-virtual thunk to A::f(int)", "non-virtual thunk to A::f", "(int)",
	  "non-virtual thunk to A::f" },
	{ "_ZTV1A", "vtable for A", "vtable for A", "", "vtable for A" },
	{ "_ZN4shop6charge17h0123456789abcdefE.llvm.12", "shop::charge", "shop::charge", "",
	  "charge" },
	{ "_ZN3ptr22drop$LT$a..B$u20$c$GT$17h0123456789abcdefE", "ptr::drop<a::B c>",
	  "ptr::drop<a::B c>", "", "drop" },
	{ "_RINvCs1_4shop6chargeNtB2_4ItemEB2_", "shop::charge::<shop::Item>",
	  "shop::charge::<shop::Item>", "", "charge" },
	{ "_RNCNvC4shop4mains_0", "shop::main::{closure#1}", "shop::main::{closure#1}", "",
	  "{closure#1}" },
	{ "_RNvXC1aRShNtC1b4Show3fmt", "<&[u8] as b::Show>::fmt", "<&[u8] as b::Show>::fmt", "",
	  "fmt" },
	{ "_RINvC1a1fDG_INtC1a2FnTRL0_eEEp3OutbEL_Kan5_E",
	  "a::f::<dyn for<'a> a::Fn<(&'a str,), Out = bool>, -5>",
	  "a::f::<dyn for<'a> a::Fn<(&'a str,), Out = bool>, -5>", "", "f" },
	{ "_RNvC1au9gre_6ka8i", "a::größe", "a::größe", "", "größe" },
};

TEST(gives_each_part)
{
	for (size_t i = 0; i < COUNT(rows); i++) {
		const char *row = rows[i].symbol;
		struct demangled got;

		if (!CHECK(t, row, demangle(row, &t->arena, &got)))
			continue;
		CHECK_STR(t, row, got.full, rows[i].full);
		CHECK_STR(t, row, got.name, rows[i].name);
		CHECK_STR(t, row, got.params, rows[i].params);
		CHECK_STR(t, row, got.base, rows[i].base);
	}
}

TEST(refuses_what_is_malformed)
{
	static const char *const symbols[] = {
		"",       "main",       "_",          "_Z",           "_Z9short",
		"_ZN1a",  "_Z1fS_",     "_Z1fT_",     "_Z1fIT_EvT_",  "_Z99999999999999999999a",
		"_Z1fv!", "_ZC1v",      "_R",         "_RB_",         "_RNvB_1a",
		"_RC9a",  "_RNvC1a1b!", "_RIC1aL1_E", "_RNvC1au3___",
	};
	struct demangled got;

	for (size_t i = 0; i < COUNT(symbols); i++)
		CHECK(t, symbols[i], !demangle(symbols[i], &t->arena, &got));
}

static void *demangle_alone(void *symbol)
{
	struct arena a = { 0 };
	struct demangled got;
	bool ok = demangle(symbol, &a, &got);

	arena_free(&a);
	return ok ? symbol : NULL;
}

/* The product's threads have 128 KiB; sanitised frames are several times as large. */
static bool demangles_on_small_stack(char *symbol)
{
	pthread_attr_t attributes;
	pthread_t thread;
	void *result = symbol;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 512 * 1024);
	if (pthread_create(&thread, &attributes, demangle_alone, symbol) == 0)
		pthread_join(thread, &result);
	pthread_attr_destroy(&attributes);
	return result;
}

static char *repeated(struct test *t, const char *const *pieces, int times)
{
	struct out text = { 0 };

	for (int piece = 0; piece < 5; piece++)
		for (int i = 0; i < (piece % 2 ? times : 1); i++)
			out_str(&text, pieces[piece]);
	return out_take(&text, &t->arena);
}

TEST(bounds_depth)
{
	static const char *const nests[][5] = {
		{ "_Z1f", "P", "i", "", "" },       { "_Z1f", "1AI", "i", "E", "" },
		{ "_Z1f", "PFv", "i", "E", "" },    { "_Z1fI", "J", "i", "E", "Evv" },
		{ "_Z", "Z1fvE", "1x", "", "" },    { "_ZN", "1a", "E", "", "" },
		{ "_Z1fDT", "nt", "fp_E", "", "" }, { "_Z", "Thn8_", "1fv", "", "" },
		{ "_Z1fv", ".a", "", "", "" },      { "_R", "Nv", "C1a", "1b", "" },
		{ "_RIC1a", "R", "hE", "", "" },    { "_RIC1a", "F", "h", "Eu", "E" },
	};

	for (size_t i = 0; i < COUNT(nests); i++) {
		char *shallow = repeated(t, nests[i], 10);

		CHECK(t, shallow, demangles_on_small_stack(shallow));
		CHECK(t, shallow, !demangles_on_small_stack(repeated(t, nests[i], 5000)));
	}
}

/* Each parameter is a pair of the one before. */
static bool demangles_doubling(struct test *t, int levels)
{
	char *symbol = arena_strdup(&t->arena, "_Z1f1AIiiE");

	for (int i = 0; i < levels; i++) {
		char digit = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[i];

		symbol = arena_printf(&t->arena, "%sS_IS%c_S%c_E", symbol, digit, digit);
	}
	return demangle_alone(symbol);
}

TEST(bounds_output)
{
	CHECK(t, "small", demangles_doubling(t, 5));
	CHECK(t, "exponential", !demangles_doubling(t, 36));
}

/* A random start of one symbol, a random end of another, and a few letters changed. */
static char *crossed(struct test *t)
{
	static const char letters[] = "_0129ABCDEFGIJKLMNOPRSTUVXYZacdefilnprstuvw.$";
	const char *head = rows[test_random(t) % COUNT(rows)].symbol;
	const char *tail = test_random(t) % 2 ? head : rows[test_random(t) % COUNT(rows)].symbol;
	size_t cut = 3 + test_random(t) % (strlen(head) - 2);
	size_t resume = tail == head ? cut : test_random(t) % strlen(tail);
	char *symbol = heap_alloc(cut + strlen(tail + resume) + 1);

	memcpy(mempcpy(symbol, head, cut), tail + resume, strlen(tail + resume) + 1);
	while (test_random(t) % 3)
		symbol[2 + test_random(t) % (strlen(symbol) - 2)] =
			letters[test_random(t) % strlen(letters)];
	return symbol;
}

TEST(survives_damage)
{
	enum {
		ROUNDS = 30000
	};
	unsigned accepted = 0;

	for (int i = 0; i < ROUNDS; i++) {
		char *symbol = crossed(t);

		accepted += demangle_alone(symbol) != NULL;
		free(symbol);
	}
	CHECK(t, "both outcomes", accepted > ROUNDS / 10 && accepted < ROUNDS / 2);
}
