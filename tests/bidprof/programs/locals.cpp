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
}

int main(int argc, char **)
{
	auto lambda = []() CALLED { MARK(in_lambda); };
	Parser().run();
	app::helper(argc);
	lambda();
}
