// SPDX-License-Identifier: GPL-2.0

package main

var sink uint64

// It has no frame, and its way to the return is long.
//
//go:noinline
func leaf(x uint64) uint64 {
	for i := 0; i < 1000; i++ {
		x = mix(mix(mix(mix(mix(mix(x))))))
	}
	return mix(mix(mix(mix(mix(mix(mix(mix(x))))))))
}

func mix(x uint64) uint64 {
	x ^= x << 13
	x ^= x >> 7
	return x ^ x<<17
}

//go:noinline
func middle() { sink += leaf(sink | 1) }

//go:noinline
func outer() {
	for i := 0; i < 3000; i++ {
		middle()
	}
}

func main() { outer() }
