// SPDX-License-Identifier: GPL-2.0
// g++ gives none of these functions a linkage name in DWARF.

#define MARK(label) asm volatile(".globl " #label "\n" #label ": nop")
#define CALLED __attribute__((noinline))

namespace {
struct Lexer {
	__attribute__((always_inline)) void run() { MARK(in_lexer); }
};

struct Parser {
	CALLED void run() { Lexer().run(); }
};
}

namespace app {
static CALLED void helper(int) { MARK(in_helper); }
extern "C" CALLED void plain() { MARK(in_plain); }
extern "C" CALLED void __inner() { MARK(in_inner); }
extern "C" void exported() __attribute__((alias("__inner")));
}

int main(int argc, char **)
{
	auto lambda = []() CALLED { MARK(in_lambda); };
	Parser().run();
	app::helper(argc);
	app::plain();
	app::exported();
	lambda();
}
