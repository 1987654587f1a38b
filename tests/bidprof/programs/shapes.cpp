// SPDX-License-Identifier: GPL-2.0

namespace shapes {
volatile int sink;

inline __attribute__((always_inline)) void innermost()
{
	asm volatile(".globl marker\nmarker: nop");
}

inline __attribute__((always_inline)) void middle()
{
	innermost();
	sink = 1;
}

template <typename T> __attribute__((noinline)) void draw(T)
{
	middle();
	sink = 2;
}
}

int main()
{
	shapes::draw(1);
}
